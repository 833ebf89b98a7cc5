"""What each block does to the pooled token, and which half of it separates the classes."""

import numpy as np

from tgo.formats.metric_info import POSITIVE
from tgo.geometry.backend import (
    Array,
    get_namespace,
)
from tgo.geometry.cloud import Cloud
from tgo.geometry.estimate import Estimate, Undefined
from tgo.geometry.intervals import around, mean_over_images
from tgo.geometry.metrics.separation import fisher_ratio_corrected
from tgo.geometry.registry import metric
from tgo.geometry.spectrum import squared_norms
from tgo.geometry.step import Step
from tgo.geometry.uncertainty import variance_of_sum


@metric(
    "Update size",
    shape="step",
    changes_with=("shift",),
    uses_labels=False,
    bounds=POSITIVE,
    explains=True,
    supports_array_api=True,
)
def update_size(step: Step) -> Estimate:
    """The length of a block's step over that of the pooled token that enters it."""
    lengths, moves = step.per_image(
        1, lambda before, after: [squared_norms(before), squared_norms(after - before)]
    )
    if not lengths.all():
        raise Undefined("a pooled token is zero")
    return mean_over_images(np.sqrt(moves / lengths))


@metric("Update turn", shape="step", uses_labels=False, bounds=(0, 180), supports_array_api=True)
def update_turn(step: Step) -> Estimate:
    """The angle in degrees between a block's step and the one before: 90 for unrelated steps."""

    def of_steps(start: Array, middle: Array, end: Array) -> list[Array]:
        first, second = middle - start, end - middle
        products = get_namespace(first).linalg.vecdot(first, second)
        return [products, np.sqrt(squared_norms(first) * squared_norms(second))]

    products, lengths = step.per_image(2, of_steps)
    if not lengths.all():
        raise Undefined("a block leaves a pooled token as it is")
    return mean_over_images(np.degrees(np.arccos(np.clip(products / lengths, -1, 1))))


@metric("Gain from attention", shape="step", needs_classes=True, supports_array_api=True)
def attention_gain(step: Step) -> Estimate:
    """How much a block's attention adds to the corrected Fisher ratio."""
    inside = step.inside  # first: most features have none, and `before` is a copy of the layer
    return _gain(step.before, inside)


@metric("Gain from the MLP", shape="step", needs_classes=True, supports_array_api=True)
def mlp_gain(step: Step) -> Estimate:
    """How much a block's MLP adds to the corrected Fisher ratio."""
    assert step.after is not None
    return _gain(step.inside, step.after)


def _gain(before: Cloud, after: Cloud) -> Estimate:
    if before.sample.classes < 2:
        raise Undefined("needs two classes")
    first, second = fisher_ratio_corrected(before), fisher_ratio_corrected(after)
    assert first.influence is not None
    assert second.influence is not None
    value, influence = second.value - first.value, second.influence() - first.influence()
    return Estimate(
        value,
        interval=lambda: around(value, variance_of_sum(after.sample, influence), least=-np.inf),
        chance=lambda: 0.0,
        influence=lambda: influence,
    )
