"""Measures the feature store."""

from pathlib import Path

from tgo.compute import ComputeParams
from tgo.console import say
from tgo.fingerprints import hash_sources
from tgo.formats import features, results
from tgo.formats.store import Store
from tgo.measure import own_metrics
from tgo.measure.params import MeasureParams
from tgo.measure.plan import Plan
from tgo.measure.run import measure_to_folder
from tgo.params import read_params

RESULT_STAGES = ("prepare", "train", "extract", "dynamics", "measure")


def run(work: Path) -> None:
    own_metrics.load_own_metrics(own_metrics.FOLDER)
    compute = ComputeParams.load()
    # This process cannot tell whether a cluster's workers have GPUs.
    device = "cpu" if compute.dask and compute.device == "auto" else compute.device
    plan = Plan(store := Store(features.FOLDER), MeasureParams.load(), device)
    plan.manifest = plan.manifest.replace(hashes=plan.manifest.hashes.replace(code=_hash_code()))
    measure_to_folder(plan, compute, work, work / results.FOLDER)
    for item in plan.manifest.left_out[len(store.manifest.left_out) :]:
        say(item.sentence)
    say(f"Measured {len(plan.layers)} layers at {len(store.manifest.checkpoints)} checkpoint(s).")


def _hash_code() -> str:
    """Hash the code of every stage that shapes the results."""
    stages = read_params(Path("dvc.yaml"))["stages"]
    paths = [Path(path) for name in RESULT_STAGES for path in stages.get(name, {}).get("deps", [])]
    return hash_sources(path for path in paths if path.parts[0] == "src")
