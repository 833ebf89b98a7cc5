"""Outputs hold no absolute path, and no picture once pictures are off."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
import zarr
from support import ROOT, blobs, command, image_folder, read_files, save_test_model, stages_run

import tgo
from tgo.formats.paths import redact_paths, shorten_paths

pytestmark = pytest.mark.usefixtures("elsewhere")
OPTIONS = ("--metric", "probe_accuracy", "--metric", "attention_entropy", "--figures", "none")
USER_NAME = "alice_example"


@pytest.fixture
def home(tmp_path):
    return image_folder(tmp_path / USER_NAME / "photos").parent


def find_disclosures(directory):
    """Return the files whose name or content has USER_NAME, also as a NumPy string."""
    patterns = [USER_NAME.encode(encoding) for encoding in ("utf-8", "utf-32-le")]
    content_by_name = read_files(directory)
    assert content_by_name
    for name in [name for name in content_by_name if name.endswith((".zip", ".npz"))]:
        with zipfile.ZipFile(directory / name) as archive:
            content_by_name[name] = b"".join(map(archive.read, archive.namelist()))
    return [
        name
        for name, content in content_by_name.items()
        if USER_NAME in name or any(pattern in content for pattern in patterns)
    ]


def find_pictures(results_directory, store_directory=None):
    with np.load(Path(results_directory, "arrays.npz")) as arrays:
        names = list(arrays)
    if store_directory:
        names += [name for name, _ in zarr.open(store_directory, mode="r").members(max_depth=None)]
    return [n for n in names if any(word in n for word in ("thumbnail", "example", "rollout"))]


def test_sources_and_compared_runs_are_not_disclosed(home):
    shutil.copytree(home / "photos", home / "copy/photos")
    model = save_test_model(home / "weights.pth")
    for name, source in (("first", "photos"), ("second", "copy/photos")):
        options = ("--images", home / source, "--out", home / name)
        command("observe", *model, *options, *OPTIONS)
        assert find_disclosures(home / name) == []
    first, second = (tgo.load(home / name).results.manifest for name in ("first", "second"))
    assert first.params["data"]["source"] != second.params["data"]["source"]
    features, labels = blobs()
    for name, width in (("narrow", 2), ("wide", 12)):  # without a model, named by directory
        tgo.observe(features[:, :width], labels, metrics=["probe_accuracy"]).save(home / name)
    assert "wide scores better, as measured, than narrow" in command(
        "compare", home / "narrow", home / "wide"
    )
    assert find_disclosures(Path("comparison")) == []


def test_model_directories_are_not_disclosed(home):
    for name, hidden_size in (("narrow", 8), ("wide", 16)):
        shape = {"num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
        config = transformers.ViTConfig(hidden_size=hidden_size, image_size=32, **shape)
        transformers.ViTModel(config).save_pretrained(home / name)
        transformers.ViTImageProcessor(size=32).save_pretrained(home / name)
    models = (home / "narrow", home / "wide")
    command("observe", *models, "--images", home / "photos", "--out", home / "out", *OPTIONS)
    assert find_disclosures(home / "out") == []


def test_absolute_paths_in_a_table_are_not_disclosed(home):
    rows = (f"{path},{path.parent.name}\n" for path in home.glob("photos/*/*"))
    Path("tables").mkdir()
    Path("tables/list.csv").write_text("".join(rows))
    model = save_test_model(Path("weights.pth"))
    command("observe", *model, "--images", "tables/list.csv", "--out", "out", *OPTIONS)
    assert find_disclosures(Path("out")) == []
    assert "red/000.png" in set(tgo.load("out").images.id)


def test_absolute_ids_are_stored_as_relative_ones(home):
    features, labels = blobs()
    features[1], labels[1] = features[0], labels[0]  # a copy, which other fields name too
    ids = [str(home / f"{label}/{index}.png") for index, label in enumerate(labels)]
    observation = tgo.observe(features, labels, ids=ids, metrics=["probe_accuracy"])
    observation.save("saved")
    assert set(observation.images.id) == set(ids)

    batch = (torch.tensor(features).float(), torch.tensor(labels), ids)
    model = torch.nn.Sequential(torch.nn.Linear(12, 8))
    tgo.observe_model(model, [batch], ["0"], out="recorded", metrics=["probe_accuracy"])
    for name in ("saved", "recorded"):
        assert find_disclosures(Path(name)) == []
        assert {str(home / id_) for id_ in tgo.load(name).images.id} == set(ids)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_saving_older_results_removes_their_source_and_pictures(home, version):
    manifest_path = (
        shutil.copytree(ROOT / "tests/samples" / version / "metrics", home / "old") / "run.json"
    )
    manifest = json.loads(manifest_path.read_text())
    manifest["params"]["data"]["source"] = str(home / "photos")
    manifest_path.write_text(json.dumps(manifest))
    assert find_pictures(home / "old")
    tgo.load(home / "old").save("out", pictures=False)
    assert find_disclosures(Path("out")) == find_pictures("out") == []


def test_no_pictures_covers_results_features_and_further_sets(home):
    image_folder(home / "other", start=10)
    model = save_test_model(Path("weights.pth"))
    sources = (
        "--images",
        home / "photos",
        "--set",
        f"other={home / 'other'}",
    )
    for name in ("first", "second"):
        command("observe", *model, *sources, "--out", name, *OPTIONS)
    pictures = find_pictures("first", "first/features.zarr")
    assert {"thumbnails", "rollout_images", "sets/other/rollout_images/model"} <= set(pictures)
    expected = tgo.load("first").table

    command("observe", *model, *sources, "--out", "first", "--no-pictures", *OPTIONS)
    command("observe", "second/features.zarr", "--out", "second", "--no-pictures", *OPTIONS)
    command("observe", "first/features.zarr", "--out", "third", *OPTIONS)
    for name in ("first", "second"):
        assert find_pictures(name, f"{name}/features.zarr") == []
    for name in ("first", "second", "third"):
        assert "data:image/jpeg" not in Path(name, "report.html").read_text()
        assert tgo.load(name).table.equals(expected)


def test_a_recorded_run_is_saved_in_place_without_pictures():
    options = {"img_size": 8, "patch_size": 4, "depth": 2, "embed_dim": 12}
    model = timm.create_model("vit_tiny_patch16_224", **options)
    batches = [(torch.randn(30, 3, 8, 8), torch.arange(30) % 3)]
    observation = tgo.observe_model(model, batches, out="run", metrics=["fisher_ratio"])
    assert find_pictures("run", "run/features.zarr")
    for directory in ("run", "run", "shared"):
        observation.save(directory, pictures=False)
    assert not find_pictures("run", "run/features.zarr")
    assert Path("run/features.zarr/layers/final").exists()
    with pytest.raises(tgo.TgoError, match="recorded during training"):
        tgo.observe(*blobs(), metrics=["fisher_ratio"]).save("run")


def test_the_pipeline_stores_no_source_path_and_no_disabled_pictures(repo, home):
    store_directory = repo.path / "features/features.zarr"
    assert find_pictures(repo.path / "metrics", store_directory)
    repo.set("publish", pictures=False)
    assert stages_run(repo.dvc("repro")) == ["extract", "measure", "publish"]
    assert find_pictures(repo.path / "metrics", store_directory) == []

    repo.set("data", source=str(home / "photos"), classes=None)
    repo.set("train", epochs=0)
    repo.set("dynamics", metrics=[])
    repo.dvc("repro")
    for name in ("data/prepared", "models", "features", "metrics", "plots"):
        assert find_disclosures(repo.path / name) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/alice/my photos/", r"my photos#\w{6}"),
        (r"C:\Users\alice\photos", r"photos#\w{6}"),
        ("/home/alice", r"~#\w{6}"),
        ("Processor of /home/alice/vit, mean 0.5", r"Processor of vit#\w{6}, mean 0\.5"),
        ("facebook/dinov2-small", "facebook/dinov2-small"),
        ("sample / classes", "sample / classes"),
    ],
)
def test_redact_paths(monkeypatch, text, expected):
    monkeypatch.setenv("HOME", "/home/alice")
    assert re.fullmatch(expected, redact_paths(text))


@pytest.mark.parametrize(
    "names",
    [
        ["/home/alice/cat/1.png", "/data/cat/1.png"],
        ["/home/alice/cat/1.png", "/home/bob/cat/1.png"],
        ["/home/alice/before", "before"],
    ],
)
def test_shortened_paths_stay_distinct_without_the_user_name(monkeypatch, names):
    monkeypatch.setenv("HOME", "/home/alice")
    short_by_path = shorten_paths(names)
    shortened = {short_by_path.get(name, name) for name in names}
    assert len(shortened) == len(names)
    assert "alice" not in "".join(shortened)
