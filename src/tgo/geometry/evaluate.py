"""Runs one metric on one subject."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tgo.geometry.cloud import Cloud
from tgo.geometry.estimate import Estimate, Undefined
from tgo.geometry.intervals import around
from tgo.geometry.outcome import Outcome, outcome_of
from tgo.geometry.pair import Pair
from tgo.geometry.registry import Metric
from tgo.geometry.sample import Sample
from tgo.geometry.step import Step
from tgo.geometry.tokens import Tokens
from tgo.geometry.uncertainty import variance_of_sum, within_classes

Subject = Cloud | Pair | Tokens | Step


def evaluate(
    metric: Metric, subject: Subject, size: int, uncertainty: bool, units: Sample | None = None
) -> Outcome:
    """`units` has the groups of a subject without a sample: tokens, or a step without labels."""

    def compute() -> Any:
        _require_defined(metric, subject)
        result = metric.compute(subject)
        if units and units.groups and isinstance(result, Estimate) and result.influence:
            return replace(result, interval=partial(_compute_grouped_interval, result, units))
        return result

    outcome = outcome_of(compute, metric.name, size, uncertainty)
    cloud = subject.after if isinstance(subject, Step) and metric.uses_labels else subject
    if outcome.influence is not None and isinstance(cloud, Cloud):
        outcome = outcome._replace(influence=within_classes(cloud.sample, outcome.influence))
        units = cloud.sample
    if outcome.influence is not None and units and units.groups:
        with suppress(Undefined):  # paired differences then have Student's width too
            factor = np.sqrt(units.groups.compute_student_factor())
            outcome = outcome._replace(influence=outcome.influence * factor)
    least, most = metric.info.bounds
    low, high = np.clip([outcome.row.low, outcome.row.high], least, most)
    return outcome._replace(row=outcome.row._replace(low=low, high=high))


def _compute_grouped_interval(estimate: Estimate, units: Sample) -> tuple[float, float]:
    assert estimate.influence is not None
    return around(estimate.value, variance_of_sum(units, estimate.influence()), least=-np.inf)


def _require_defined(metric: Metric, subject: Subject) -> None:
    match subject:
        case Cloud() if not subject.norms.any():
            raise Undefined("every image has the same features in this layer")
        case Cloud() if metric.needs_classes and subject.sample.classes < 2:
            raise Undefined("needs two classes")
        case Pair() if not (subject.first and subject.second):
            raise Undefined("every image has the same features in one of the two layers")
