"""The dozen numbers that `dvc exp show` and `dvc metrics diff` compare."""

from tgo.publish.view import View, number


def summarise(view: View) -> dict[str, float | None]:
    """At the main layer and the last checkpoint, so that no key depends on the depth."""
    summary = {key: number(view.grids[key].value[-1, view.main]) for key in view.down_to("summary")}
    if log := view.manifest.log:
        summary["held_out_accuracy"] = number(log[-1].held_out_accuracy)
    return summary
