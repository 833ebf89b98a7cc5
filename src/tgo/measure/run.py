"""Both passes over some features. The stage, the command and the library all come here."""

import math
from functools import partial
from pathlib import Path

import cloudpickle
from threadpoolctl import threadpool_limits

from tgo.compute import ComputeParams, granted_cores
from tgo.console import progress, say
from tgo.errors import TgoError
from tgo.formats import dynamics, results
from tgo.formats.archive import Archive
from tgo.formats.results import Part, Results
from tgo.formats.storage import require_space
from tgo.geometry.cores import at_most
from tgo.measure.across import measure_across
from tgo.measure.checkpoint import measure_checkpoint
from tgo.measure.digests import DigestFolder
from tgo.measure.plan import Plan
from tgo.measure.rows import keyed, remove_sample_intervals
from tgo.measure.workers import on_cluster, on_processes


def measure_in_memory(plan: Plan) -> Results:
    """For one checkpoint, which has nothing to resume."""
    with at_most(cores := granted_cores()):
        part = plan.run_task(lambda plan: measure_checkpoint(plan, 0, None, cores))
        across = plan.run_task(lambda plan: measure_across(plan, [part], [], cores))
    return Results.of(plan.manifest, Part.join([part, across]))


def measure_to_folder(plan: Plan, compute: ComputeParams, work: Path, folder: Path) -> None:
    """Keeps each finished checkpoint in `work`, and goes on from what it finds there."""
    parts = [part_folder(plan, work, i) for i in range(len(plan.features.manifest.checkpoints))]
    todo = [index for index, part in enumerate(parts) if not (part / results.ARRAYS).exists()]
    if 0 < len(todo) < len(parts):
        say(f"Resumed with {len(parts) - len(todo)} of {len(parts)} checkpoints measured.")
    require_space(work, _space_needed(plan, len(todo), len(parts)), "The results")

    # By cloudpickle, which also carries the metrics that a user defined in this process.
    job, cores = (
        partial(_job, cloudpickle.dumps(plan), work.resolve()),
        compute.workers or granted_cores(),
    )
    if compute.dask:
        finished = on_cluster(job, todo, compute.dask)
    else:
        # Processes would take turns on one GPU, and each would hold a layer in its memory.
        finished = on_processes(job, todo, cores, max_workers=1 if plan.device else len(parts))
    for _ in progress(finished, "Measuring", len(todo)):
        pass

    firsts = [Part(arrays=Archive(part / results.ARRAYS)) for part in parts[:-1]]
    firsts.append(read_part(parts[-1]))
    digests = [DigestFolder(part, plan) for part in parts]
    with threadpool_limits(cores):
        across = plan.run_task(lambda plan: measure_across(plan, firsts, digests, cores))
    across.write(work / "across")
    manifest, earlier = _with_dynamics(plan, work)
    results.join_folders(folder, [*earlier, *parts, work / "across"], manifest)


def measure_part(plan: Plan, work: Path, index: int, cores: int) -> None:
    folder = part_folder(plan, work, index)
    with threadpool_limits(cores):
        part = plan.run_task(
            lambda plan: measure_checkpoint(plan, index, DigestFolder(folder, plan), cores)
        )
    part.write(folder)


def part_folder(plan: Plan, work: Path, index: int) -> Path:
    """Named by the features too, so that a checkpoint that was replaced is measured again."""
    return work / "parts" / f"{index}-{plan.features.manifest.contents[index][:16]}"


def read_part(folder: Path) -> Part:
    has_rows = (folder / "geometry.csv").exists()
    tables = {"geometry": results.read_rows(folder, "geometry")} if has_rows else {}
    notes = Archive(folder / results.NOTES) if (folder / results.NOTES).exists() else {}
    return Part(tables, Archive(folder / results.ARRAYS), notes)


def _with_dynamics(plan: Plan, work: Path) -> tuple[results.ResultsManifest, list[Path]]:
    """Takes in the finished rows that lie beside a feature store, if they belong to it."""
    manifest, source = plan.manifest, plan.features.dynamics_folder()
    if source is None:
        return manifest, []
    found = dynamics.DynamicsManifest.read(source / dynamics.MANIFEST)
    if found.data_hash != manifest.data_hash or found.parts.keys() - {
        t.step for t in manifest.checkpoints
    }:
        raise TgoError(f"{source} is of another run than the features beside it.")
    parts = [read_part(part) for part in dynamics.checked_parts(source, found)]
    first = (manifest.sets[0], next(iter(manifest.labellings)))
    joined = remove_sample_intervals(Part.join(parts), plan.group_ids[first[0]])
    keyed(joined, manifest, *first).write(work / "dynamics")
    changes = {
        "metrics": manifest.metrics | found.metrics,
        "params": manifest.params | found.params,
    }
    return manifest.replace(**changes), [work / "dynamics"]


def _job(pickled_plan: bytes, work: Path, index: int, cores: int) -> None:
    measure_part(cloudpickle.loads(pickled_plan), work, index, cores)


def _space_needed(plan: Plan, todo: int, checkpoints: int) -> int:
    digests = tables = 0
    for set_ in plan.sets:
        shapes = [plan.features.manifest.pooled_shape(set_, layer) for layer in plan.layers]
        digests += 4 * sum(map(math.prod, shapes)) if plan.of_shape("pair") else 0
        for labelled in plan.labelled[set_].values():
            classes = len(labelled.classes)
            tables += len(shapes) * (4 * classes**2 + 8 * plan.size(set_) + 1000 * classes + 20_000)
    return todo * (digests + tables) + checkpoints * tables  # the parts, and the joined files
