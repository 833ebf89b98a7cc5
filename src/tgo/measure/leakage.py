"""Chooses the sets and layers in which to search for undeclared groups."""

from collections.abc import Mapping

import numpy as np

from tgo.formats.results import (
    GROUP_LEAKAGE,
    GROUP_LEAKAGE_LAYER,
    GROUP_LEAKAGE_SET,
    PROBE,
    Results,
)
from tgo.geometry.cloud import Cloud
from tgo.geometry.leakage import detect_group_leakage
from tgo.measure.plan import Labelled, Plan


def search_group_leakage(cloud: Cloud) -> np.ndarray:
    """Return the fields of `GroupLeakage`, or an empty array if there is no leakage."""
    if cloud.train is not None:  # groups within this set may reach into the training set too
        cloud = Cloud(cloud.space, cloud.sample, cloud.options)
    return np.array(detect_group_leakage(cloud) or (), float)


def collect_group_leakage(
    plan: Plan, set_name: str, labelled: Labelled, notes: Mapping[str, np.ndarray], last: Results
) -> dict[str, np.ndarray]:
    """Return the arrays that describe the first leakage found, or that none was found.

    It takes the first pass's searches of this set and of the probe's training set, both in the
    main layer. If those found nothing, it searches this set's best layer.

    Args:
        notes: The first pass's notes on the last checkpoint.
        last: The last checkpoint's results for this set and labelling.
    """
    results_by_set = {
        name: notes[key]
        for name in (labelled.fit_set, set_name)
        if name in plan.sets
        and (key := f"{plan.manifest.prefix(name, labelled.name)}{GROUP_LEAKAGE}/{last.main_layer}")
        in notes
    }
    for name, result in results_by_set.items():
        if len(result):
            origin = {} if name == set_name else {GROUP_LEAKAGE_SET: np.array([name])}
            return {GROUP_LEAKAGE: result} | origin
    if set_name not in results_by_set:
        return {GROUP_LEAKAGE: np.empty(0)} if results_by_set else {}
    rows = last.geometry[last.geometry.metric == PROBE]
    if (layer := str(rows.layer[rows.value.idxmax()])) == last.main_layer:
        return {GROUP_LEAKAGE: np.empty(0)}
    index = len(plan.manifest.checkpoints) - 1
    cloud = plan.cloud(plan.space(set_name, layer, index), labelled, layer, index)
    return {GROUP_LEAKAGE: search_group_leakage(cloud), GROUP_LEAKAGE_LAYER: np.array([layer])}
