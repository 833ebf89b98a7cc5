"""Stored samples of every format version must open for good. Never regenerate one: add another."""

import json
import shutil

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from support import ROOT

import tgo
from tgo.compute import ComputeParams
from tgo.errors import TgoError
from tgo.formats.checkpoints import Checkpoints
from tgo.formats.images import Images
from tgo.formats.store import Store
from tgo.measure.params import MeasureParams
from tgo.measure.plan import Plan
from tgo.measure.run import measure_to_folder
from tgo.models.inputs import prepared_inputs
from tgo.models.spec import build

every_version = pytest.mark.parametrize("sample", ["v1", "v2"], indirect=True)


@pytest.fixture
def sample(tmp_path, request):
    version = getattr(request, "param", "v1")
    return shutil.copytree(ROOT / "tests/samples" / version, tmp_path / version)


def read_all(sample):
    store = Store(sample / "features.zarr")
    return (
        Images.open(sample / "prepared"),
        [Checkpoints.open(sample / "checkpoints").weights(index) for index in (0, 1)],
        [
            {layer: store.pooled("held_out", layer, index) for layer in store.manifest.layers}
            | {"labels": store.labels("held_out", "class")}
            for index in (0, 1)
        ],
        tgo.load(sample / "metrics"),
    )


@every_version
def test_a_stored_run_opens_whole_and_its_parts_agree(sample):
    images, weights, features, seen = read_all(sample)
    spec = Checkpoints.open(sample / "checkpoints").manifest.spec
    model = build(spec)
    model.load_state_dict(weights[1])
    model.reset_classifier(0)
    (inputs,) = prepared_inputs(images, images.sample, spec, None).batches(torch.device("cpu"))
    np.testing.assert_allclose(model(inputs).detach(), features[1]["final"], atol=1e-4)

    fisher = tgo.observe(features[1]["final"], features[1]["labels"], metrics=["fisher_ratio"])
    stored = seen.table.query("epoch == 1 and layer == 'final' and metric == 'fisher_ratio'")
    assert stored.value.item() == pytest.approx(fisher.table.value.item())
    assert (
        seen.matrix("centroid_distance").index.tolist()
        == images.manifest.classes
        == ["blue", "green", "red"]
    )
    assert set(seen.classes["class"]) == set(images.manifest.classes)
    assert [claim["verdict"] for claim in seen.findings["claims"]] == ["untested"] * 10


def test_version_1_gains_roles_keys_and_the_metrics_declarations(sample):
    for manifest in (
        Store(sample / "features.zarr").manifest,
        tgo.load(sample / "metrics").results.manifest,
    ):
        places = [(place.role, place.depth) for place in manifest.places.values()]
        assert places == [("embedding", 0), ("block", 1), ("final", 1.1)]
        assert (manifest.sets, manifest.labellings) == (
            ["held_out"],
            {"class": ["blue", "green", "red"]},
        )
    assert manifest.metrics["local_pca_rank"].reference == "ceiling"


@every_version
def test_a_stored_run_is_measured_and_saved_again_with_the_same_values(sample, tmp_path):
    stored = tgo.load(sample / "metrics")
    stored.save(tmp_path / "again")
    pd.testing.assert_frame_equal(tgo.load(tmp_path / "again").table, stored.table)
    params = MeasureParams.parse(stored.results.manifest.params["measure"])
    plan = Plan(Store(sample / "features.zarr"), params)
    measure_to_folder(plan, ComputeParams(workers=1), tmp_path, tmp_path / "measured")
    both = stored.table.merge(tgo.load(tmp_path / "measured").table, on=["step", "layer", "metric"])
    assert len(both) == len(stored.table)
    np.testing.assert_allclose(both.value_x, both.value_y, rtol=1e-6)


def test_loaded_results_hold_no_file_open(sample):
    seen = tgo.load(sample / "metrics")
    seen.matrix("centroid_distance")
    assert [f.path for f in psutil.Process().open_files() if str(sample) in f.path] == []


@pytest.mark.parametrize(
    "manifest",
    [
        "prepared/images.json",
        "checkpoints/checkpoints.json",
        "features.zarr/zarr.json",
        "metrics/run.json",
    ],
)
def test_a_newer_version_is_refused_by_name(sample, manifest):
    content = json.loads((sample / manifest).read_text())
    content.get("attributes", content)["version"] = 99
    (sample / manifest).write_text(json.dumps(content))
    with pytest.raises(
        TgoError, match=r"has tgo-\w+ version 99, and this tgo reads up to version 2"
    ):
        read_all(sample)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-6] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-7]),
    "emptied": lambda path: path.write_bytes(b""),
    "flipped": flip_a_bit,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "file",
    [
        "checkpoints/step_00000001.safetensors",
        "features.zarr/layers/final/c/1/0/0",
        "features.zarr/labels/c/0",
        "metrics/geometry.csv",
        "metrics/arrays.npz",
    ],
)
def test_damage_is_an_error_that_names_the_file_and_the_cure(sample, file, damage):
    DAMAGE[damage](sample / file)
    with pytest.raises(TgoError, match=f"(?s){file} is missing or damaged.*dvc pull"):
        read_all(sample)
