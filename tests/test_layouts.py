"""Data sets as Kaggle, Hugging Face, Roboflow and others lay them out."""

import io
import json
import shutil

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from support import COLOURS, blobs, command, image_folder, picture

import tgo
from tgo.prepare.params import DataParams
from tgo.prepare.stage import prepare
from tgo.sources.listing import list_source

NAMES = list(COLOURS)
SPLITS = {"train": 9, "val": 6}


def flat(folder, count, start=""):
    """Returns each image's stem and class."""
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        picture(COLOURS[NAMES[index % 3]], [count, index]).save(folder / f"{start}{index}.png")
    return [(f"{start}{index}", NAMES[index % 3]) for index in range(count)]


def table(file, header, rows):
    file.write_text("".join(",".join(map(str, row)) + "\n" for row in [header, *rows]))


def doubled(root):
    image_folder(root / "seg_train/seg_train", 3)
    image_folder(root / "seg_test/seg_test", 2, start=5)
    flat(root / "seg_pred/seg_pred", 4)


def ids_beside_folders(root):
    for split, count in SPLITS.items():  # the same ids in both
        table(root / f"{split}.csv", ["id", "breed"], flat(root / f"{split}_images", count))
    table(root / "test.csv", ["id"], [row[:1] for row in flat(root / "test_images", 4)])
    table(root / "sample_submission.csv", ["id", "breed"], [[n, "red"] for n in range(4)])


def metadata_in_each_split(root):
    for split, count in SPLITS.items():
        rows = [
            {"file_name": f"part/{s}.png", "label": c}
            for s, c in flat(root / split / "part", count)
        ]
        (root / split / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))


def metadata_above_storage(root):
    rows = [
        (f"{split}/{s}.png", c) for split, n in SPLITS.items() for s, c in flat(root / split, n)
    ]
    table(root / "metadata.csv", ["file_name", "label"], rows)


def one_hot(root):
    for split, count in zip(("train", "valid", "test"), (9, 6, 3), strict=True):
        rows = [
            (f"{s}.png", *(f" {int(c == n)}" for n in NAMES), 0)
            for s, c in flat(root / split, count)
        ]
        table(
            root / split / "_classes.csv",
            ["filename", *(f" {n}" for n in NAMES), "Unlabeled"],
            rows,
        )


def tiny_imagenet(root):
    for name in NAMES:
        flat(root / "train" / name / "images", 3, name)
        (root / "train" / name / "boxes.txt").touch()
    lines = [f"{s}.png\t{c}\t0\t1\t8\t9\n" for s, c in flat(root / "val/images", 6)]
    (root / "val/val_annotations.txt").write_text("".join(lines))
    flat(root / "test/images", 4)


def parquet(root):
    (root / "data").mkdir(parents=True)
    notes = {"info": {"features": {"label": {"names": NAMES, "_type": "ClassLabel"}}}}
    for split, count in (("train", 9), ("validation", 6), ("test", 4)):
        images = []
        for index in range(count):
            picture(COLOURS[NAMES[index % 3]], [count, index]).save(buffer := io.BytesIO(), "PNG")
            images.append({"bytes": buffer.getvalue(), "path": None})
        labels = [-1 if split == "test" else index % 3 for index in range(count)]
        content = pyarrow.table(
            {"image": images, "label": labels}, metadata={"huggingface": json.dumps(notes)}
        )
        pyarrow.parquet.write_table(
            content, root / f"data/{split}-00000-of-00001.parquet", row_group_size=4
        )


def with_own_output(root):
    for split, count in SPLITS.items():
        image_folder(root / split, count // 3, start=count)
    seen = tgo.observe(*blobs(), metrics=["fisher_ratio"])
    for out in (root, root / "train/results"):
        seen.save(out)


LAYOUTS = (
    doubled,
    ids_beside_folders,
    metadata_in_each_split,
    metadata_above_storage,
    one_hot,
    tiny_imagenet,
    parquet,
    with_own_output,
)


@pytest.mark.parametrize("write", LAYOUTS)
def test_a_layout_gives_each_image_its_label_and_split(tmp_path, write):
    write(tmp_path / "set")
    params = DataParams(source=str(tmp_path / "set"))
    images = prepare(params.listing(), params, tmp_path / "out")
    assert (images.manifest.classes, len(images.train), len(images.sample)) == (NAMES, 9, 6)
    for row in images.sample:  # each class has its colour
        assert 2 - images.pixels([row])[0].mean((0, 1)).argmax() == images.labels[row]


def test_storage_folders_under_metadata_are_no_classes(tmp_path):
    rows = [
        (f"{part}/{s}.png", c)
        for part, n in (("a", 6), ("b", 9))
        for s, c in flat(tmp_path / part, n)
    ]
    table(tmp_path / "metadata.csv", ["file_name", "label"], rows)
    assert {entry.label for entry in list_source(str(tmp_path)).entries} == set(NAMES)

    (tmp_path / "metadata.csv").rename(tmp_path / "notes.csv")
    with pytest.raises(
        tgo.TgoError, match=r"two ways.*by its folders, or by notes\.csv.*--layout folders"
    ):
        list_source(str(tmp_path))
    assert {entry.label for entry in list_source(str(tmp_path), layout="folders").entries} == {
        "a",
        "b",
    }
    assert {entry.label for entry in list_source(str(tmp_path / "notes.csv")).entries} == set(NAMES)


def test_several_columns_need_a_choice_and_can_all_be_labellings(tmp_path):
    rows = [(s, c, "xy"[int(s) % 2]) for s, c in flat(tmp_path / "images", 12)]
    table(tmp_path / "info.csv", ["image_id", "dx", "hospital"], rows)
    with pytest.raises(tgo.TgoError, match="Choose among dx, hospital with --label-column"):
        list_source(str(tmp_path))
    labels = list_source(str(tmp_path), label_columns=["dx", "Hospital"]).labels()
    assert {name: own[0] for name, own in labels.items()} == {"dx": NAMES, "Hospital": ["x", "y"]}


def test_a_no_break_space_makes_no_second_class(tmp_path):
    names = ["red fox", "red\u00a0fox", "owl"]
    rows = [(stem, names[int(stem) % 3]) for stem, _ in flat(tmp_path / "train", 6)]
    table(tmp_path / "train.csv", ["id", "label"], rows)
    entries = DataParams(source=str(tmp_path)).listing().entries
    assert {entry.label for entry in entries} == {"red fox", "owl"}


def test_remarks_beside_roboflows_classes_change_nothing(tmp_path):
    rows = [(f"{s}.png", *(int(c == n) for n in NAMES), "ok") for s, c in flat(tmp_path, 6)]
    table(tmp_path / "_classes.csv", ["filename", *NAMES, "Remark"], rows)
    labels = {e.id: e.label for e in DataParams(source=str(tmp_path)).listing().entries}
    assert labels == {f"{index}.png": NAMES[index % 3] for index in range(6)}


def test_an_empty_table_of_labels_is_named(tmp_path):
    tiny_imagenet(tmp_path)
    (tmp_path / "val/val_annotations.txt").write_text("")
    with pytest.raises(tgo.TgoError, match=r"val_annotations\.txt is empty"):
        DataParams(source=str(tmp_path)).listing()


def test_an_image_of_two_classes_is_refused(tmp_path):
    table(
        tmp_path / "_classes.csv",
        ["filename", "a", "b"],
        [(f"{s}.png", 1, s) for s, _ in flat(tmp_path, 2)],
    )
    with pytest.raises(tgo.TgoError, match="line 3: the image has the classes a, b"):
        list_source(str(tmp_path))


def test_all_that_is_left_out_is_counted_and_named(tmp_path):
    root = tmp_path / "set"
    image_folder(root / "train")
    image_folder(root / "val", 2, start=20)
    image_folder(root / "test", 1, start=30)
    shutil.rmtree(root / "val/blue")
    shutil.rmtree(root / "val/green")
    shutil.copytree(root / "train/green", root / "val/green")
    (root / "train/scans").mkdir()
    (root / "train/scans/a.dcm").touch()
    picture((0, 0, 0), 0).save(root / "train/stray.png")
    account = command("inspect", root)
    for line in (
        "Training: 30 images in 3 classes: blue 10, green 10, red 10",
        "files of a type that tgo does not read (1): train/scans/a.dcm",
        "class folders without an image that tgo reads (1): train/scans",
        "images without a label (1): train/stray.png",
        "test images, which stay untouched (3)",
        "classes without a held-out image (1): blue",
    ):
        assert line in account
    params = DataParams(source=str(root))
    left_out = prepare(params.listing(), params, tmp_path / "out").manifest.left_out
    assert left_out[-1].sentence.endswith("classes whose held-out images are all copies (1): green")


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([-1, 0, 1], ["0", "1"]),
        ([-100, 3, 7], ["3", "7"]),
        ([-1, 1, 1], ["-1", "1"]),
        ([-100, -1, 1], ["-1", "1"]),
    ],
)
def test_minus_one_and_minus_a_hundred_mean_no_label(labels, classes):
    points, given = blobs()[0], np.tile(labels, 40)
    seen, known = tgo.observe(points, given), np.isin(given.astype(str), classes)
    assert sorted(set(seen.classes["class"])) == classes
    table, alone = (
        s.table.set_index("metric") for s in (seen, tgo.observe(points[known], given[known]))
    )
    assert table.value.fisher_ratio == alone.value.fisher_ratio
    assert (table.n.fisher_ratio, table.n.effective_rank) == (known.sum(), 120)


def labelled(source, **options):
    listed = DataParams(source=str(source), **options).listing()
    return {(entry.split, entry.label) for entry in listed.entries}, listed.account()


@pytest.mark.parametrize("columns", [None, ["target"]])
def test_a_test_table_without_the_labels_is_not_labelled_by_another_column(tmp_path, columns):
    for split, kept in (("train", 3), ("test", 2)):
        rows = [(s, int(s) % 2, c)[:kept] for s, c in flat(tmp_path / split, 6)]
        table(tmp_path / f"{split}.csv", ["image_name", "site", "target"][:kept], rows)
    found, account = labelled(tmp_path, label_columns=columns)
    assert found == {(None, name) for name in NAMES}
    assert "test.csv" in account


def test_other_metadata_does_not_silently_replace_class_folders(tmp_path):
    image_folder(tmp_path, 4)
    files = [file.relative_to(tmp_path) for file in sorted(tmp_path.glob("*/*"))]
    table(tmp_path / "metadata.csv", ["file_name", "license"], zip(files, "ab" * 6, strict=True))
    with pytest.raises(tgo.TgoError, match="two ways"):
        labelled(tmp_path)


@pytest.mark.parametrize(
    ("name", "header", "cells", "classes"),
    [
        ("_classes.csv", ["filename", "miss", "target"], ["0,1", "1,0"], {"miss", "target"}),
        ("labels.csv", ["photo", "label", "fold"], ["a,1", "b,2"], {"a", "b"}),
    ],
)
def test_unusual_headers(tmp_path, name, header, cells, classes):
    table(tmp_path / name, header, [(f"{s}.png", cells[int(s) % 2]) for s, _ in flat(tmp_path, 6)])
    assert labelled(tmp_path)[0] == {(None, label) for label in classes}


def test_a_mark_of_a_missing_number_is_no_class(tmp_path):
    rows = [(f"{s}.png", ["0", "1", "NA"][int(s) % 3]) for s, _ in flat(tmp_path, 6)]
    table(tmp_path / "tgo.csv", ["path", "label"], rows)
    with pytest.raises(tgo.TgoError, match="missing value"):
        labelled(tmp_path)


@pytest.mark.parametrize("names", [("positive_test", "negative_test"), ("train", "test_tube")])
def test_classes_may_have_a_splits_word_in_their_name(tmp_path, names):
    for name in names:
        flat(tmp_path / name, 2)
    assert labelled(tmp_path)[0] == {(None, name) for name in names}


@pytest.mark.parametrize(
    ("write", "stray"), [(parquet, "banner.png"), (doubled, "seg_train/LICENSE")]
)
def test_a_stray_file_changes_nothing(tmp_path, write, stray):
    write(tmp_path)
    before = labelled(tmp_path)[0]
    (tmp_path / stray).touch()
    assert labelled(tmp_path)[0] == before


def test_unknown_parquet_splits_and_unreadable_classes_are_named(tmp_path):
    parquet(tmp_path / "a")
    shutil.copy(next(tmp_path.glob("a/data/train*")), tmp_path / "a/data/extra-0.parquet")
    account = labelled(tmp_path / "a")[1]
    assert "Training: 9 images" in account
    assert "extra-0.parquet" in account
    flat(tmp_path / "b/cat", 3)
    (tmp_path / "b/dog").mkdir()
    (tmp_path / "b/dog/1.dcm").touch()
    assert "reads (1): dog" in labelled(tmp_path / "b")[1]
