"""What a run can speak to. Nothing here looks at the measured values."""

from typing import Any

import numpy as np

from tgo.publish.view import View

FEWEST_CHECKPOINTS = 5
FEWEST_BLOCKS = 10
# The paper's run. One that reaches half of these is in its regime.
PAPER_EPOCHS, PAPER_STEPS, PAPER_DECAY = 100, 406_000, 10
LATEST_START = 0.02  # share of training; the paper's curves start at 0.01


class Untested(Exception):
    """Raised with the reason why a run cannot test a claim."""


def first_judged(view: View) -> int:
    """The first checkpoint from the end of epoch 1 on, which is where the paper's curves start.

    Where time is in steps, the paper's first hundredth of training stands in for that epoch.
    """
    start = view.times[-1] / PAPER_EPOCHS if _counts_steps(view) else 1
    return int(np.searchsorted(view.times, start))


def span(view: View) -> np.ndarray:
    """The checkpoints that the claims about training are judged on."""
    if _is_pretrained(view):
        raise Untested("the model was pretrained, and the claim is about training from scratch")
    if not view.has_timeline:
        raise Untested("it has one checkpoint, and the claim is about training")
    rows = np.arange(first_judged(view), len(view.times))
    if len(rows) < FEWEST_CHECKPOINTS:
        raise Untested(
            f"it is too short, with {len(rows)} checkpoints from epoch 1 on where "
            f"{FEWEST_CHECKPOINTS} are needed"
        )
    return rows


def blocks(view: View, fewest: int = FEWEST_BLOCKS) -> list[int]:
    """The layers between the embedding and the classifier's input."""
    if not view.manifest.ordered:
        raise Untested("its layers have no known order")
    places = view.manifest.places.values()
    found = [i for i, place in enumerate(places) if place.role in ("block", "stage", None)]
    if len(found) < fewest:
        raise Untested(f"it is too shallow, with {len(found)} blocks where {fewest} are needed")
    return found


def shortfall(view: View) -> str | None:
    """Why the absence of an effect from this run says nothing against the paper, if so."""
    params = view.manifest.params
    if _is_pretrained(view):
        return "the model was pretrained, not trained from scratch on these classes"
    if not view.has_timeline:
        return "it has one checkpoint, so nothing shows how long the model was trained"
    if params.get("data", {}).get("label_noise"):
        return "it was trained on shuffled labels"
    if "train" not in params and not params.get("model", {}).get("from_scratch"):
        return (
            "it is not known to have been trained from scratch. If it was, say so by "
            "from_scratch=True or --from-scratch"
        )
    if _counts_steps(view):
        steps = view.times[-1]
        short = f"it is too short, with {steps:,.0f} steps against the paper's {PAPER_STEPS:,}"
        return short if steps < PAPER_STEPS / 2 else None
    if (epochs := view.times[-1]) < PAPER_EPOCHS / 2:
        return f"it is too short, with {epochs:g} epochs against the paper's {PAPER_EPOCHS}"
    steps, decay = view.steps[-1], summed_decay(view)
    if decay is not None and decay < PAPER_DECAY / 2 and steps < PAPER_STEPS / 2:
        return (
            f"it is too short, with {steps:,} steps against the paper's {PAPER_STEPS:,}, over "
            f"which learning rate × weight decay sums to {decay:.2g} against {PAPER_DECAY}"
        )
    return None


def late_start(view: View) -> str | None:
    first = view.times[span(view)[0]]
    if first <= LATEST_START * view.times[-1]:
        return None
    return f"its curves start after {first / view.times[-1]:.0%} of training, the paper's after 1%"


def summed_decay(view: View) -> float | None:
    """Learning rate × weight decay over all steps: how often the weights were forgotten.

    Warm-up and cosine both average half the peak rate. None unless tgo did the training.
    """
    train: dict[str, Any] = view.manifest.params.get("train", {})
    if not {"lr", "min_lr", "weight_decay"} <= train.keys():
        return None
    return float(view.steps[-1] * (train["lr"] + train["min_lr"]) / 2 * train["weight_decay"])


def _is_pretrained(view: View) -> bool:
    model = view.manifest.params.get("model", {})
    return bool(model.get("pretrained") or model.get("weights") == "pretrained")


def _counts_steps(view: View) -> bool:
    return view.time_label == "Step"
