"""The commands that make and tend experiment repos."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tgo.errors import TgoError
from tgo.launch.faults import plain_errors


def init(folder: Path) -> None:
    """Make a new experiment repo in which `dvc repro` works."""
    with plain_errors():
        from tgo.project.scaffold import create

        create(folder)
        print(f"Made {folder}. In it, run `dvc repro`, and commit before `dvc exp run`.")


def upgrade(
    folder: Annotated[Path, Argument()] = Path("."),
    force: Annotated[
        bool, Option("--force", help="Replace code that you edited, and keep a backup.")
    ] = False,
) -> None:
    """Give an experiment repo this tgo's code, keeping all that you added or edited."""
    with plain_errors():
        from tgo.project.upgrade import upgrade

        backup, plan = upgrade(folder, force)
        if plan.kept_names:
            print(f"Kept your version of {', '.join(plan.kept_names)}.")
        if plan.conflicting_names:
            print(f"Replaced your version of {', '.join(plan.conflicting_names)}.")
        if backup is None:
            print("The repo is up to date.")
            return
        print(
            f"Upgraded. The files as they were are in {backup}; `git diff` shows the change.\n"
            "If `dvc status` now names train, `dvc repro` would train again. To keep the "
            "checkpoints, run `dvc commit --force prepare train` first."
        )


def preset(
    name: Annotated[str, Argument(help="default, laptop, finetune, cifar100 or paper.")],
    source: Annotated[str | None, Option(help="The images: a folder or a CSV.")] = None,
    classes: Annotated[Path | None, Option(help="A file with one class to keep per line.")] = None,
) -> None:
    """Set params.yaml to a preset, keeping its comments and a backup."""
    with plain_errors():
        from tgo.params import FILE, read_params
        from tgo.project.presets import apply_preset
        from tgo.sources.label_files import read_class_list

        if source and not Path(source).exists():
            raise TgoError(f"--source {source} does not exist.")
        if source and not source.startswith("builtin/"):
            source = str(Path(source).resolve())  # queued experiments run in another folder
        class_names = read_class_list(classes) if classes else None
        backup_directory, replaced_values = apply_preset(name, FILE, source, class_names)
        if replaced_values:
            print("Replaced these values:", *replaced_values, sep="\n  ")
        if backup_directory:
            print(f"The previous file is {backup_directory / FILE}.")
        print(
            f"{FILE} now has the {name} preset, on {read_params()['data']['source']}. "
            "Run `dvc repro`."
        )


def work(clear: Annotated[bool, Option("--clear", help="Delete it.")] = False) -> None:
    """List the unfinished work that `dvc repro` would resume."""
    with plain_errors():
        from tgo.launch import workdir

        workdir.clear_recorded()
        folders = workdir.leftovers()
        for folder, size in folders:
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(folder.stat().st_mtime))
            fate = ("deleted" if workdir.remove(folder) else "in use, kept") if clear else ""
            print(f"{folder.name}  {when}  {size / 1e6:10,.1f} MB  {fate}")
        if not folders:
            print(f"There is no unfinished work in {workdir.work_root()}.")
