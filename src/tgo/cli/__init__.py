"""The `tgo` command. Heavy imports happen inside the commands, so that help is instant."""

import typer

from tgo.cli import measuring, projects

app = typer.Typer(
    help="Shows when, where and why a vision model learns its classes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    *(measuring.observe, measuring.inspect, measuring.compare, measuring.doctor),
    *(projects.init, projects.preset, projects.upgrade, projects.work),
):
    app.command()(command)
