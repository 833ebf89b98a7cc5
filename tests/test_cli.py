"""`tgo observe` and `tgo preset`."""

import os
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import timm
import torch
from support import ROOT, Trap, blobs, command, run

import tgo
from tgo.models.params import ModelParams
from tgo.models.spec import build, resolve
from tgo.params import read_params
from tgo.sources.feature_files import read_features

POINTS, LABELS = blobs()
QUICK = ["--figures", "none", "--out", "out"]


pytestmark = pytest.mark.usefixtures("elsewhere")


def test_every_file_format_gives_the_same_table(tmp_path):
    points = POINTS.astype(np.float32)
    np.savez("f.npz", final=points, Labels=LABELS, ids=np.arange(120))
    torch.save((torch.tensor(points), LABELS.tolist()), "f.pt")
    np.save("f.npy", points)
    np.save("labels.npy", LABELS)
    np.savetxt("labels.txt", LABELS)
    pd.DataFrame({"Class": LABELS}).to_csv("labels.csv", sep=";")
    tensors = {"final": torch.tensor(points), "labels": torch.tensor(LABELS)}
    safetensors.torch.save_file(tensors, "f.safetensors")
    expected = tgo.observe(points, LABELS).table
    with_labels = [["f.npy", "--labels", f"labels.{kind}"] for kind in ("npy", "txt", "csv")]
    for source in (["f.npz"], ["f.safetensors"], ["f.pt"], *with_labels):
        assert re.search(r"fisher_ratio_corrected +\d", command("observe", *source, *QUICK))
        pd.testing.assert_frame_equal(tgo.load("out").table, expected, check_exact=True)


def test_safetensors_layers_are_ordered_by_depth():
    names = ["patch_embed", "block_2", "block_10", "final"]
    tensors = {name: torch.tensor(POINTS).bfloat16() for name in names}
    safetensors.torch.save_file(tensors | {"labels": torch.tensor(LABELS)}, "f.safetensors")
    command("observe", "f.safetensors", "--metric", "fisher_ratio", *QUICK)
    assert tgo.load("out").table.layer.tolist() == names


def test_layers_of_unknown_order_get_no_claim_of_one():
    layers = {
        "conv1": blobs(separation=0.1)[0],
        "layer1": POINTS,
        "maxpool": blobs(separation=0)[0],
    }
    tensors = {name: torch.tensor(rows) for name, rows in (layers | {"labels": LABELS}).items()}
    safetensors.torch.save_file(tensors, "f.safetensors")
    assert "layer layer1\n" in command("observe", "f.safetensors", *QUICK)
    seen = tgo.load("out")
    assert seen.table.query("metric == 'cka'").value.isna().all()
    assert seen.images.learned_layer.isna().all()
    assert "no known order" in seen.findings["claims"][-1]["reason"]
    assert "layer conv1\n" in command(
        "observe", "f.safetensors", "--layer", "maxpool", "--layer", "conv1", *QUICK
    )


def test_side_data_beside_the_features_is_named_and_not_measured():
    side = {
        "index": np.arange(120)[:, None],
        "boxes": POINTS[:, :4],
        "notes": np.array([Trap()] * 120),
    }
    np.savez(
        "f.npz", features=POINTS, labels=LABELS, paths=[f"{n}.jpg" for n in range(120)], **side
    )
    for output in (command("inspect", "f.npz"), command("observe", "f.npz", *QUICK)):
        assert "not taken for layers (2): index, boxes" in output
        assert "never loads (1): notes" in output
    seen = tgo.load("out")
    assert (set(seen.table.layer), seen.images.id[7]) == ({"features"}, "7.jpg")
    assert sorted(os.listdir()) == ["f.npz", "out"]


def test_the_pipelines_zarr_gives_the_pipelines_table(baseline, tmp_path):
    command("observe", baseline.path / "features/features.zarr", *QUICK)
    pd.testing.assert_frame_equal(tgo.load("out").table, tgo.load(baseline.path).table)


def test_class_names_stay_text_in_tables_and_figures(tmp_path):
    names = np.array(["=1+1", "NA", "$\\frac$ 007", "'tis"])
    np.savez("f.npz", final=POINTS, labels=names[LABELS])
    command("observe", "f.npz", "--out", "out", "--metric", "local_id", "--figures", "png,pdf")
    assert ",'=1+1," in (tmp_path / "out/classes.csv").read_text()
    assert set(tgo.load("out").classes["class"]) == set(names)
    figure = tgo.load("out").plot("local_id_by_class")
    assert {label.get_text() for label in figure.axes[0].get_yticklabels()} == set(names)
    assert figure._repr_png_().startswith(b"\x89PNG")

    (tmp_path / "out/figures/mine.png").touch()
    command("observe", "f.npz", *QUICK)
    assert os.listdir("out/figures") == ["mine.png"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"final": POINTS, "labels": LABELS[1:]}, "f.npz: Layer final has 120 rows"),
        ({"final": POINTS * np.nan, "labels": LABELS}, "f.npz: Layer final has NaN"),
        ({"final": POINTS, "labels": np.array([Trap()])}, "f.npz holds pickled"),
        (None, "f.npz cannot be read"),
    ],
)
def test_bad_features_end_in_a_message_and_no_output(tmp_path, arrays, message):
    np.savez("f.npz", **arrays) if arrays else (tmp_path / "f.npz").write_text("no archive")
    assert message in command("observe", "f.npz", *QUICK, code=1)
    assert os.listdir() == ["f.npz"]


def test_a_users_own_files_are_never_written_over(tmp_path):
    np.savez("f.npz", final=POINTS, labels=LABELS)
    (tmp_path / "report.html").write_text("mine")
    assert "already has report.html" in command("observe", "f.npz", "--out", ".", code=1)
    assert (tmp_path / "report.html").read_text() == "mine"


def test_presets_keep_comments_and_the_paper_one_is_vit_small(tmp_path):
    file = shutil.copy(ROOT / "params.yaml", tmp_path)
    command("preset", "default")
    original = (tmp_path / "params.yaml").read_text()
    (tmp_path / "ids.txt").write_text("n01\nn02\n")
    assert "--source" in command("preset", "paper", code=1)
    command("preset", "paper", "--source", ".", "--classes", "ids.txt")
    comments = re.compile("#.*")
    assert comments.findall((tmp_path / "params.yaml").read_text()) == comments.findall(original)

    params = read_params(tmp_path / file)
    assert (params["data"]["source"], params["data"]["classes"]) == (str(tmp_path), ["n01", "n02"])
    spec = resolve(ModelParams.parse(params["model"]))
    ours, published = build(spec), timm.create_model("vit_small_patch16_224").eval()
    published.load_state_dict(ours.state_dict())
    image = torch.randn(1, 3, 224, 224)
    assert torch.equal(ours(image), published(image))
    assert spec.resize == 256
    assert (params["train"]["decay"], params["train"]["lr_moves"]) == ("all", "epoch")

    command("preset", "cifar100")
    assert read_params(tmp_path / file)["data"]["classes"] == ["n01", "n02"]
    assert read_params(tmp_path / file)["data"]["source"] == str(tmp_path)
    (tmp_path / "builtin").symlink_to(ROOT / "builtin")
    command("preset", "default", "--source", "builtin/fashion-mnist-sample")
    assert (tmp_path / "params.yaml").read_text() == original


def test_a_table_of_labels_is_joined_by_the_images_names(tmp_path):
    points, labels = blobs()
    names = np.array([f"photos/i{row}.jpg" for row in range(120)])
    np.savez(tmp_path / "f.npz", final=points, paths=names)
    table = pd.DataFrame({"id": [f"i{row}" for row in range(120)], "label": labels})
    table.sort_values("id").to_csv(tmp_path / "l.csv", index=False)
    assert read_features(tmp_path / "f.npz", tmp_path / "l.csv").labels["l.csv"] == labels.tolist()
    table.replace({"i7": "other"}).to_csv(tmp_path / "l.csv", index=False)
    with pytest.raises(tgo.TgoError, match=r"lacks photos/i7\.jpg"):
        read_features(tmp_path / "f.npz", tmp_path / "l.csv")


def test_more_kinds_of_side_data_are_no_layers(tmp_path):
    points, labels = (torch.tensor(array) for array in blobs((9,) * 6))
    side = {"boxes": torch.rand(54, 5), "sizes": torch.rand(54, 2), "hot": torch.eye(6)[labels]}
    side |= {"images": torch.rand(54, 6, 4, 4), "found": [torch.rand(n, 4) for n in range(54)]}
    torch.save({"features": points.mul(9).char(), "labels": labels} | side, tmp_path / "f.pt")
    assert list(read_features(tmp_path / "f.pt", None).layers) == ["features"]


def test_what_an_own_metric_writes_to_an_open_file_arrives(tmp_path):
    points, labels = blobs()
    np.savez(tmp_path / "f.npz", features=points, labels=labels)
    (tmp_path / "own.py").write_text(
        "import tgo\nlog = open('own.log', 'w')\n\n@tgo.metric('Rows')\n"
        "def rows(features, labels):\n    print(len(labels), file=log)\n    return len(labels)\n"
    )
    own = ("--metrics-from", "own.py", "--metric", "rows")
    run("tgo", "observe", "f.npz", *own, *QUICK, cwd=tmp_path)
    assert "120" in (tmp_path / "own.log").read_text().split()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (["--device", "cuda:99"], "The device is 'cuda:99'"),
        (["--device", "gpu"], "The device is 'gpu'"),
        (["--layout", "folders"], "do not apply"),
        (["--from-scratch"], "do not apply"),
    ],
)
def test_an_option_that_features_cannot_follow_is_refused(option, message):
    points, labels = blobs()
    np.savez("f.npz", features=points, labels=labels)
    assert message in command("observe", "f.npz", *option, *QUICK, code=1)
