"""The first pass: every chosen metric on every layer of one checkpoint."""

import math
from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from tgo.formats.results import GROUP_LEAKAGE, PROBE, Part
from tgo.geometry.backend import (
    get_chunk_size,
)
from tgo.geometry.cloud import Cloud
from tgo.geometry.evaluate import Subject, evaluate
from tgo.geometry.outcome import Outcome, Row
from tgo.geometry.pair import Digest, Pair, copy_digest_to_host, digest
from tgo.geometry.registry import Metric
from tgo.geometry.sample import Sample
from tgo.geometry.threads import map_threads
from tgo.geometry.tokens import Tokens
from tgo.measure.images import outlier_scores, predictions
from tgo.measure.leakage import search_group_leakage
from tgo.measure.plan import Plan
from tgo.measure.rows import Outcomes, as_part, keyed, signatures

THREAD_MEMORY = 2**24  # values in all the layers that are measured at once
DEVICE_DIGEST_CHUNK_COUNT = 64  # larger digests of a checkpoint wait on the host

Digests = MutableMapping[tuple[str, str], Digest]  # by set and layer


class Measured(NamedTuple):
    """One layer under one labelling."""

    outcomes: Outcomes
    per_image: dict[str, np.ndarray]


def measure_checkpoint(plan: Plan, index: int, digests: Digests | None, cores: int) -> Part:
    """Fills `digests`, if given, for the second pass to compare checkpoints by."""
    time, parts = plan.manifest.checkpoints[index], []
    for set_ in plan.sets:
        for name, by_layer in _measure_set(plan, set_, index, digests, cores).items():
            labelled = plan.labelled[set_][name]
            outcomes = {layer: measured.outcomes for layer, measured in by_layer.items()}
            own = [
                as_part(outcomes, time, labelled.sample.names if labelled.sample else []),
                signatures(outcomes, time, plan.buckets[set_], labelled.rows, plan.group_ids[set_]),
                _per_image(by_layer, time.step),
            ]
            parts.append(keyed(Part.join(own), plan.manifest, set_, name))
    return Part.join(parts)


def threads_for(plan: Plan, set_: str, cores: int) -> int:
    """Large layers go one at a time, and share the cores without more memory."""
    shapes = (plan.features.manifest.pooled_shape(set_, layer) for layer in plan.layers)
    largest = max(map(math.prod, shapes))
    return cores if cores * largest <= THREAD_MEMORY * max(1, cores // 2) else 1


def evaluate_all(
    plan: Plan, metrics: Iterable[Metric], subject: Subject, size: int, units: Sample | None = None
) -> Outcomes:
    metrics, uncertainty = list(metrics), plan.options.uncertainty

    def evaluate_some(some: list[Metric]) -> Outcomes:
        if isinstance(subject, Cloud) and some[0].uses_neighbors:
            # The search comes first, or idle threads would wait for it instead of helping.
            _ = subject.graphs if some[0].uses_labels else subject.space.graphs
        found = map_threads(
            lambda metric: evaluate(metric, subject, size, uncertainty, units), some
        )
        return {metric.name: outcome for metric, outcome in zip(some, found, strict=True)}

    kinds = ([m for m in metrics if m.uses_neighbors == kind] for kind in (True, False))
    found = ChainMap(*map_threads(evaluate_some, [some for some in kinds if some]))
    return {metric.name: found[metric.name] for metric in metrics}


def _measure_set(
    plan: Plan, set_: str, index: int, given: Digests | None, cores: int
) -> dict[str, dict[str, Measured]]:
    """By labelling and layer."""
    threads = threads_for(plan, set_, cores)
    compares = plan.of_shape("pair") and (len(plan.layers) > 1 or given is not None)
    digests: Digests | None = ({} if given is None else given) if compares else None
    measure = partial(_measure_layer, plan, set_, index, digests)
    # The last layer takes the most time and memory, so it starts before digests have piled up.
    found = map_threads(measure, plan.layers[::-1], threads)[::-1]
    measured = dict(zip(plan.layers, found, strict=True))
    if digests is not None:
        for layer, between in _compare_layers(plan, set_, digests, threads).items():
            for own in measured[layer].values():
                own.outcomes.update(between)
    return {
        name: {layer: measured[layer][name] for layer in measured} for name in plan.labelled[set_]
    }


def _measure_layer(
    plan: Plan, set_: str, index: int, digests: Digests | None, layer: str
) -> dict[str, Measured]:
    """By labelling. What needs no labels is computed once for all of them."""
    space, metrics = plan.space(set_, layer, index), plan.of_shape("layer")
    label_free = (metric for metric in metrics if not metric.uses_labels)
    strata = _strata(plan, set_)
    shared = evaluate_all(plan, label_free, Cloud(space, strata, plan.options), space.size)
    # What was asked for by name gets its row, with the reason, where it does not apply.
    by_name = plan.params.metrics is not None
    if (statistics := plan.statistics(set_, layer, index)) or by_name:
        shared |= evaluate_all(
            plan, plan.of_shape("tokens"), Tokens(statistics), space.size, strata
        )
    steps = plan.of_shape("step") if by_name or plan.manifest.places[layer].role == "block" else []
    if steps:
        step = plan.step(set_, layer, index, space)
        shared |= evaluate_all(
            plan, (m for m in steps if not m.uses_labels), step, space.size, strata
        )
    if digests is not None:
        summary = digest(space, plan.of_shape("pair"))
        max_value_count = DEVICE_DIGEST_CHUNK_COUNT * get_chunk_size(space.centred, 0)
        is_resident = len(plan.layers) * space.size * space.width <= max_value_count
        digests[set_, layer] = summary if is_resident else copy_digest_to_host(summary)

    # The row per image tells of the last checkpoint's main layer.
    may_be_main = layer == plan.layers[-1] or not plan.manifest.ordered
    in_full = may_be_main and index == len(plan.manifest.checkpoints) - 1
    searched = any(metric.uses_neighbors for metric in metrics)
    outliers = {"outlier": outlier_scores(space)} if in_full and searched and space.size > 1 else {}
    by_labelling = {}
    for name, labelled in plan.labelled[set_].items():
        found, per_image = dict(shared), dict(outliers)
        if labelled.sample:
            cloud = plan.cloud(space, labelled, layer, index)
            found |= evaluate_all(plan, (m for m in metrics if m.uses_labels), cloud, cloud.size)
            if steps:
                own = replace(step, after=cloud, labelled=labelled.rows)
                found |= evaluate_all(plan, (m for m in steps if m.uses_labels), own, cloud.size)
            if PROBE in found:
                per_image |= predictions(cloud, labelled, in_full)
                if in_full and _needs_leakage_check(cloud, found[PROBE], set_ == plan.sets[0]):
                    per_image[GROUP_LEAKAGE] = search_group_leakage(cloud)
        by_labelling[name] = Measured(
            {m.name: found[m.name] for m in plan.metrics if m.name in found}, per_image
        )
    return by_labelling


def _needs_leakage_check(cloud: Cloud, probe: Outcome, is_main_set: bool) -> bool:
    """Whether the probe has an interval, and its folds may split groups that were not declared."""
    is_ungrouped = cloud.sample.group_ids is None
    is_searched = (is_main_set or cloud.train is None) and not cloud.options.single_split
    return bool(np.isfinite(probe.row.low) and is_ungrouped and is_searched)


def _per_image(by_layer: Mapping[str, Measured], step: int) -> Part:
    notes = {
        f"{kind}/{layer}": values
        for layer, measured in by_layer.items()
        for kind, values in measured.per_image.items()
    }
    predicted = [notes.pop(name) for name in list(notes) if name.startswith("predicted/")]
    return Part(arrays={f"predicted/{step}": np.stack(predicted)} if predicted else {}, notes=notes)


def _strata(plan: Plan, set_: str) -> Sample:
    """The groups within which images were drawn, for the intervals of label-free metrics."""
    first = next(iter(plan.labelled[set_].values()))
    return (
        first.sample
        if first.sample and first.rows.all()
        else Sample(np.zeros(plan.size(set_), int), group_ids=plan.group_ids[set_])
    )


def _compare_layers(
    plan: Plan, set_: str, digests: Mapping[tuple[str, str], Digest], threads: int
) -> dict[str, Outcomes]:
    """Each layer's row compares it with the one before. The last one carries the matrix."""
    layers, size = plan.layers, plan.size(set_)
    if len(layers) < 2:
        return {}
    pairs = list(combinations_with_replacement(range(len(layers)), 2))

    def compare(pair: tuple[int, int]) -> Outcomes:
        first, second = (digests[set_, layers[index]] for index in pair)
        subject = Pair(first, second, plan.options, plan.device)
        return evaluate_all(plan, plan.of_shape("pair"), subject, size)

    compared = dict(zip(pairs, map_threads(compare, pairs, threads), strict=True))
    outcomes: dict[str, Outcomes] = {layer: {} for layer in layers}
    for name in compared[0, 0]:
        matrix = np.empty((len(layers), len(layers)))
        for (a, b), results in compared.items():
            matrix[a, b] = matrix[b, a] = results[name].row.value
        ordered = plan.manifest.ordered
        reason = "no layer comes before this one" if ordered else "the layers have no known order"
        no_neighbour = Row(n=size, note=reason)
        for index, layer in enumerate(layers):
            row = compared[index - 1, index][name].row if index and ordered else no_neighbour
            outcomes[layer][name] = Outcome(row, matrix=matrix if layer == layers[-1] else None)
    return outcomes
