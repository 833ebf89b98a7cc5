"""Which samples are measured: label conflicts, similar images, limits and further sets."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from support import blobs, command, image_folder, save_test_model

import tgo
from tgo.prepare.params import DataParams
from tgo.prepare.stage import prepare
from tgo.sources.splits import draw_sample

pytestmark = pytest.mark.usefixtures("elsewhere")


def run_observe(*options, code=0):
    model = save_test_model("weights.pth")
    quick = ["--out", "out", "--figures", "none", "--metric", "probe_accuracy"]
    return command("observe", *model, "--images", "images", *quick, *options, code=code)


def get_answer(observation, answer_id):
    return next(a for a in observation.findings["answers"] if a["id"] == answer_id)


def make_photo(seed):
    coarse = np.random.default_rng(seed).integers(0, 200, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize((160, 120), Image.Resampling.BICUBIC)


def save_image(image, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


@pytest.mark.parametrize("separation", [0, 3], ids=["at chance", "separable"])
def test_equal_rows_with_different_labels_are_suspects(separation):
    features, labels = blobs((100,) * 3, 32, separation)
    features, labels = np.r_[features, features[:5]], np.r_[labels, labels[:2], labels[2:5] + 1]
    observation = tgo.observe(features, labels % 3, metrics=["probe_accuracy"])
    assert observation.images.query("suspect").id.tolist() == ["2", "3", "4", "302", "303", "304"]
    assert get_answer(observation, "suspects")["value"] == 6
    answer = get_answer(observation, "wrong_labels")
    assert "at least 3 of them are mislabeled" in answer["sentence"]
    assert (answer["value"], answer["low"]) == ((3, 3) if separation else (None, None))


def test_near_rows_with_different_labels_are_different_samples():
    features = np.random.default_rng(0).normal(size=(60, 32))
    features = np.r_[features, features + 0.05 * np.eye(32)[0]]
    images = tgo.observe(features, np.arange(120) // 60, metrics=["fisher_ratio"]).images
    assert images.copy_of.isna().all()


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_scratched_photos_are_kept_and_reencoded_ones_are_conflicts(suffix):
    for index in range(20):
        save_image(photo := make_photo(index), f"images/intact/{index}.{suffix}")
        ImageDraw.Draw(photo).line([(20, 5 * index), (50, 5 * index)], "white")
        save_image(photo, f"images/scratched/{index}.{suffix}")
    make_photo(0).resize((120, 90)).save("images/scratched/smaller.jpg", quality=60)
    params = DataParams(source="images", max_size=32)
    manifest = prepare(params.listing(), params, Path("prepared"), workers=1).manifest
    assert manifest.duplicates == {"scratched/smaller.jpg": f"intact/0.{suffix}"}
    assert set(manifest.duplicate_labels["class"].values()) == {"intact", "scratched"}


@pytest.mark.parametrize("flag", ["--train-too", "--no-train-too"])
def test_conflicts_across_splits_are_flagged_on_both_sides(flag):
    image_folder(Path("images/train"), 20)
    image_folder(Path("images/val"), 10, start=20)
    shutil.copy("images/train/red/003.png", "images/val/blue/copy.png")
    run_observe(flag)
    observation = tgo.load("out")
    suspects = observation.images.query("suspect").set_index("id")
    assert sorted(suspects.index) == ["train/red/003.png", "val/blue/copy.png"]
    assert "also labeled blue" in suspects.note["train/red/003.png"]
    assert "does not cover the 60 training" in get_answer(observation, "wrong_labels")["sentence"]
    assert "also labeled blue" in Path("out/report.html").read_text()


def test_training_labels_are_judged_by_default():
    image_folder(Path("images/train"), 40)
    image_folder(Path("images/val"), 10, start=40)
    Path("images/train/red/003.png").rename("images/train/blue/wrong.png")
    run_observe()
    assert tgo.load("out").images.query("suspect").id.tolist() == ["train/blue/wrong.png"]


def test_a_balanced_sample_is_filled_from_the_larger_classes():
    labels = np.repeat([0, 1, 2], [300, 100, 5])
    for size, expected in ((105, [50, 50, 5]), (300, [195, 100, 5]), (999, [300, 100, 5])):
        rows = draw_sample(labels, size, True, np.random.default_rng(0))
        assert np.bincount(labels[rows]).tolist() == expected


def test_the_sample_is_filled_despite_copies_and_is_recorded():
    image_folder(Path("images"), 20)
    for path in list(Path("images").glob("*/*")):
        shutil.copy(path, path.with_stem(f"{path.stem}-copy"))
    run_observe("--sample", 55)
    observation = tgo.load("out")
    assert observation.table.n.max() == 55
    sampling = json.loads(Path("out/run.json").read_text())["sampling"]
    assert sampling == {"held_out": {"available_count": 60, "drawn_count": 55, "limit": 55}}
    assert "5 images outside the sample" in get_answer(observation, "wrong_labels")["sentence"]
    assert "sample of at most 55 out of 60" in Path("out/report.html").read_text()


def test_corrupted_versions_are_measured_and_never_tested_by_a_probe_that_saw_them():
    for index in range(60):
        name, photo = f"{'ab'[index % 2]}/{index}.png", make_photo(index)
        save_image(photo, f"{'images' if index < 30 else 'others'}/{name}")
        if index < 30:
            save_image(photo.point(lambda value, gain=index: value + gain), f"brighter/{name}")
    assert "--set train=" in run_observe("--set", "brighter=brighter", code=1)
    run_observe("--set", "brighter=brighter", "--set", "train=others")
    images = tgo.load("out").images
    assert images.groupby("set").size().tolist() == [30, 30, 30]
    assert images.copy_of.isna().all()

    Path("others").rename("unrelated")
    for path in list(Path("unrelated").glob("*/*")):
        path.rename(path.with_stem(str(int(path.stem) - 30)))
    run_observe("--set", "unrelated=unrelated")  # the same file names, and other images
    assert tgo.load("out").select("unrelated").table.n.max() == 30
