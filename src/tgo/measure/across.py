"""The second pass: what needs the last checkpoint, or all of them."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from tgo.formats import pairing
from tgo.formats.features import MODEL, Key
from tgo.formats.results import GROUPS, PROBE, TABLES, Part, Results
from tgo.geometry.intervals import Z
from tgo.geometry.pair import Pair
from tgo.geometry.sample_size import DRAWS, smaller_samples
from tgo.geometry.threads import map_threads
from tgo.measure.checkpoint import Digests, evaluate_all, threads_for
from tgo.measure.conflicts import flag_conflicts
from tgo.measure.images import confusions, image_table
from tgo.measure.leakage import collect_group_leakage
from tgo.measure.pictures import pictures
from tgo.measure.plan import TO_LAST, Labelled, Plan
from tgo.measure.rows import Outcomes, as_part, keyed


def measure_across(
    plan: Plan, firsts: Sequence[Part], digests: Sequence[Digests], cores: int
) -> Part:
    """`firsts` has each checkpoint's part. Only the last needs its rows."""
    parts = []
    for set_ in plan.sets:
        threads = threads_for(plan, set_, cores)
        drift = _drift(plan, set_, digests, threads)
        for name, labelled in plan.labelled[set_].items():
            last = Results.of(plan.manifest, firsts[-1]).select(set_, name)
            own = [
                _images(plan, set_, labelled, firsts, last),
                _sample_size(plan, set_, labelled, last, min(cores, max(threads, DRAWS))),
                drift,
            ]
            parts.append(keyed(Part.join(own), plan.manifest, set_, name))
    return Part.join([*parts, _own_accuracy(plan), _rollout(plan)])


def _drift(plan: Plan, set_: str, digests: Sequence[Digests], threads: int) -> Part:
    """Each layer against itself at the last checkpoint."""
    times, metrics = plan.manifest.checkpoints, plan.of_shape("pair")
    if len(times) < 2 or not metrics:
        return Part()

    def compare(layer: str) -> list[Outcomes]:
        last = digests[-1][set_, layer]
        pairs = (Pair(earlier[set_, layer], last, plan.options, plan.device) for earlier in digests)
        found = (evaluate_all(plan, metrics, pair, plan.size(set_)) for pair in pairs)
        return [{name + TO_LAST: outcome for name, outcome in each.items()} for each in found]

    by_time = zip(*map_threads(compare, plan.layers, threads), strict=True)
    return Part.join(
        [
            as_part(dict(zip(plan.layers, outcomes, strict=True)), time, [])
            for time, outcomes in zip(times, by_time, strict=True)
        ]
    )


def _sample_size(plan: Plan, set_: str, labelled: Labelled, last: Results, threads: int) -> Part:
    metrics, layer = plan.of_shape("layer"), last.main_layer
    if not (plan.options.uncertainty and metrics and labelled.sample):
        return Part()
    index = len(plan.manifest.checkpoints) - 1
    cloud = plan.cloud(plan.space(set_, layer, index), labelled, layer, index)
    values = last.geometry[last.geometry.layer == layer].set_index("metric").value
    size = cloud.size / cloud.sample.classes
    curve = smaller_samples(cloud, metrics, threads)
    curve += [(metric.name, size, values[metric.name]) for metric in metrics]
    table = pd.DataFrame([(layer, *point) for point in curve], columns=TABLES["sample_size"])
    return Part({"sample_size": table})


def _images(
    plan: Plan, set_: str, labelled: Labelled, firsts: Sequence[Part], last: Results
) -> Part:
    layer, rows = last.main_layer, last.geometry
    probe = rows[(rows.layer == layer) & (rows.metric == PROBE)]
    is_above_chance = bool((probe.low > probe.chance).any()) or not plan.options.uncertainty
    prefix = plan.manifest.prefix(set_, labelled.name)
    names = (f"{prefix}predicted/{time.step}" for time in plan.manifest.checkpoints)
    predicted = [p.arrays[n] for p, n in zip(firsts, names, strict=True) if n in p.arrays]
    notes = {
        kind: firsts[-1].notes[name]
        for kind in ("margin", "doubt", "outlier")
        if (name := f"{prefix}{kind}/{layer}") in firsts[-1].notes
    }
    table = image_table(
        plan, set_, labelled, predicted, notes, plan.layers.index(layer), is_above_chance
    )
    conflicts = plan.images[set_].conflicts.get(labelled.name, [])
    table, arrays = flag_conflicts(table, conflicts, set_)
    arrays |= {"labels": labelled.codes, "classes": np.array(labelled.classes, str)}
    if (group_ids := plan.group_ids[set_]) is not None:
        arrays[GROUPS] = group_ids
    arrays |= collect_group_leakage(plan, set_, labelled, firsts[-1].notes, last)
    if set_ == plan.sets[0]:
        arrays |= pictures(plan, labelled, table)
    return Part({"images": table, "confusions": confusions(table)}, arrays)


def _own_accuracy(plan: Plan) -> Part:
    """Lets the trained model's own held-out accuracy be paired, too."""
    if (mistaken := plan.features.column("mistaken")) is None:
        return Part()
    correct = ~mistaken[plan.images[plan.sets[0]].kept]
    influence = (correct - correct.mean()) / len(correct)
    if (group_ids := plan.group_ids[plan.sets[0]]) is not None:
        influence *= stdtrit(max(1, len(np.unique(group_ids)) - 1), 0.975) / Z
    signature = pairing.signature(plan.buckets[plan.sets[0]], influence, 0)
    return Part(arrays={f"{pairing.PREFIX}/held_out_accuracy": signature.astype(np.float32)})


def _rollout(plan: Plan) -> Part:
    """The example images' maps at every checkpoint, and the images themselves."""
    read = partial(plan.features.optional, plan.sets[0])
    if (pixels := read(Key("rollout_images", MODEL), 0)) is None:
        return Part()
    lowest, highest = pixels.min(axis=(0, 1, 2)), pixels.max(axis=(0, 1, 2))
    shown = ((pixels - lowest) / np.maximum(highest - lowest, 1e-9) * 255).astype(np.uint8)
    maps = [read(Key("rollout", MODEL), index) for index in range(len(plan.manifest.checkpoints))]
    return Part(arrays={"rollout": np.stack(maps), "rollout_images": shown})
