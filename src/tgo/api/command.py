"""What `tgo observe` does with features."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from tgo.api.held import Given, held_features, with_main
from tgo.api.output import STORE, ResultsWriter
from tgo.compute import ComputeParams
from tgo.console import say
from tgo.errors import TgoError
from tgo.fingerprints import hash_functions
from tgo.formats import results
from tgo.formats.storage import digest
from tgo.measure.params import MeasureParams
from tgo.measure.plan import Plan
from tgo.measure.run import measure_in_memory, measure_to_folder
from tgo.publish.params import PublishParams
from tgo.sources.feature_files import FeatureFile, read_features
from tgo.sources.groups import read_with_optional_groups


def observe_files(
    path: Path,
    labels: Path | None,
    layers: Sequence[str],
    label_keys: Sequence[str],
    group_column: str,
    sets: Mapping[str, str],
    out: Path,
    params: MeasureParams,
    publish: PublishParams,
    device: str,
) -> None:
    with ResultsWriter(out, publish).stage() as work:
        main = read_features(path, labels, layers, label_keys, group_column)
        say(main.account())
        files = with_main(main, sets)
        for name, file in sets.items():
            read_fn = partial(read_features, Path(file), None, layers, label_keys)
            files[name] = read_with_optional_groups(read_fn, group_column, name)
            say(f"Set {name}. {files[name].account()}")
        try:
            given = {name: _given(file) for name, file in files.items()}
            facts = {"data_hash": digest(path)[:32], "left_out": main.left_out}
            plan = Plan(held_features(given, main.ordered, **facts), params, device)
            measure_in_memory(plan).write(work / results.FOLDER)
        except TgoError as error:
            raise TgoError(f"{path}: {error}") from None


def observe_store(
    path: Path,
    from_scratch: bool,
    out: Path,
    params: MeasureParams,
    publish: PublishParams,
    device: str,
) -> None:
    if not (path / "zarr.json").exists():
        raise TgoError(f"{path} is not tgo's Zarr. For images, name a model and give --images.")
    keep_features = path.resolve() == (out / STORE).resolve()
    with ResultsWriter(out, publish, keep_features).stage() as work:
        measure_store(path, params, work, device, from_scratch)


def measure_store(
    folder: Path, params: MeasureParams, work: Path, device: str, from_scratch: bool = False
) -> None:
    from tgo.formats.store import Store  # Zarr takes a while to import

    store = Store(folder)
    if from_scratch:  # for these results only: the features stay as they were recorded
        known = store.manifest.params
        model = known.get("model", {}) | {"from_scratch": True}
        store.manifest = store.manifest.replace(params=known | {"model": model})
    plan = Plan(store, params, device)
    code_hash = hash_functions(metric.function for metric in plan.metrics)
    plan.manifest = plan.manifest.replace(hashes=plan.manifest.hashes.replace(code=code_hash))
    measure_to_folder(plan, ComputeParams(), work, work / results.FOLDER)


def _given(file: FeatureFile) -> Given:
    labels = file.labels if len(file.labels) > 1 else next(iter(file.labels.values()), None)
    return Given(file.layers, labels, file.ids, file.group_names)
