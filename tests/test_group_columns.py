"""Groups on their way from tables, feature files and loaders to the measurement."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import COLOURS, command, image_folder, picture, save_test_model
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset

import tgo
from tgo.errors import TgoError
from tgo.formats.store import Store
from tgo.prepare.params import DataParams
from tgo.prepare.stage import prepare
from tgo.sources.listing import list_source

pytestmark = pytest.mark.usefixtures("elsewhere")
QUICK = ["--out", "out", "--figures", "none", "--metric", "probe_accuracy"]
PATIENTS = np.arange(96) // 4


@pytest.fixture
def table():
    """24 patients with four images each, in two classes."""
    Path("images").mkdir()
    for index, patient in enumerate(PATIENTS):
        picture(COLOURS["red" if patient % 2 else "blue"], index).save(f"images/{index}.png")
    paths = [f"images/{index}.png" for index in range(len(PATIENTS))]
    return pd.DataFrame({"path": paths, "label": PATIENTS % 2})


def write_csv(table, **columns):
    table.assign(**columns).to_csv("table.csv", index=False)
    return "table.csv"


def prepare_table(source, **options):
    params = DataParams(source=source, **options)
    return prepare(params.listing(), params, Path("prepared"), workers=1)


def make_grouped_features():
    """The label depends on the patient, and not on the features."""
    generator = np.random.default_rng(0)
    features = generator.normal(size=(24, 64))[PATIENTS] + 0.3 * generator.normal(size=(96, 64))
    return features.astype(np.float32), PATIENTS % 2


def get_accuracy(observation):
    return observation.table.query("metric == 'probe_accuracy'").value.iloc[0]


@pytest.mark.parametrize("name", ["patient", "Subject ID", "video-id", "clipId", "ID_LESION"])
def test_a_group_column_is_found_by_its_name(table, name):
    source = write_csv(table, **{name: PATIENTS}, age_group=PATIENTS % 3, lesions=PATIENTS % 5)
    assert f"Groups: 24 by {name}, each held out whole" in command("inspect", source)
    assert "Groups" not in command("inspect", source, "--group-column", "none")


def test_ambiguous_or_unknown_group_columns_are_rejected(table):
    source = write_csv(table, patient_id=PATIENTS, lesion_id=np.arange(96) // 2)
    assert "may name groups: patient_id, lesion_id" in command("inspect", source, code=1)
    assert "48 by lesion_id" in command("inspect", source, "--group-column", "Lesion ID")
    assert "no group column 'site'" in command("inspect", source, "--group-column", "site", code=1)
    assert "no table" in command("inspect", "images", "--group-column", "site", code=1)
    with pytest.raises(TgoError, match="each class has one value of group"):
        list_source(write_csv(table, group=np.where(PATIENTS % 2, "treated", "control")))


def test_the_label_column_is_not_the_default_group(table):
    assert list_source(write_csv(table.rename(columns={"label": "group"}))).group_column is None
    source = write_csv(table, subject=PATIENTS)
    assert list_source(source, label_columns=["subject"]).group_column is None
    source = write_csv(table.rename(columns={"label": "dx"}), donor=PATIENTS)
    assert {entry.label for entry in list_source(source, group_column="donor").entries} == {
        "0",
        "1",
    }


def test_missing_and_fractional_group_names_are_normalized(table):
    names = ["NA", "", "7.0", "7", "#N/A", "#12", *["x"] * 90]
    entries = list_source(write_csv(table, patient=names)).entries
    group_by_id = {entry.id: entry.group for entry in entries}
    assert [group_by_id[path] for path in table.path[:6]] == ["", "", "7", "7", "", "#12"]


def test_class_directories_take_groups_from_a_table_beside_them():
    paths = sorted(image_folder(Path("classes"), 8).glob("*/*"))
    names = [path.relative_to("classes") for path in paths]
    pd.DataFrame({"path": names, "patient": np.arange(24) // 4}).to_csv(
        "classes/a.csv", index=False
    )
    for options in (["--layout", "folders"], ["--group-column", "patient"]):
        output = command("inspect", "classes", *options)
        assert "24 images in 3 classes" in output
        assert "Groups: 6 by patient, each held out whole." in output


def test_parquet_files_have_groups(table):
    images = [Path(path).read_bytes() for path in table.path]
    pd.DataFrame({"image": images, "label": table.label, "clip": PATIENTS}).to_parquet("a.parquet")
    assert "Groups: 24 by clip" in command("inspect", "a.parquet")


@pytest.mark.parametrize("seed", range(3))
def test_the_generated_split_keeps_groups_whole(table, seed):
    labels = np.where(np.arange(96) % 16 == 0, 2, table.label)  # some patients have two classes
    images = prepare_table(write_csv(table, label=labels, patient=PATIENTS), seed=seed)
    assert not set(images.groups[images.train]) & set(images.groups[images.sample])
    assert set(images.labels[images.train]) == set(images.labels[images.sample]) == {0, 1, 2}


def test_groups_that_a_source_has_in_both_splits_are_not_measured(table):
    splits = np.where((PATIENTS >= 18) | (np.arange(96) == 0), "val", "train")
    images = prepare_table(write_csv(table, patient=PATIENTS, split=splits))
    assert (len(images.train), len(images.sample)) == (71, 24)
    assert images.manifest.left_out[0].names == ["images/0.png"]

    splits = np.where(np.arange(96) % 4, "train", "val")
    images = prepare_table(write_csv(table, patient=PATIENTS, split=splits))
    assert not set(images.groups[images.train]) & set(images.groups[images.sample])
    assert "replaced by a split of whole groups" in images.manifest.left_out[0].what


def test_observing_checkpoints_excludes_the_training_groups(table):
    model = save_test_model("weights.pth")
    splits = np.where((PATIENTS >= 16) | (np.arange(96) == 0), "val", "train")
    source = write_csv(table, patient=PATIENTS, split=splits)
    assert "share 1 of the groups" in command("observe", *model, "--images", source, *QUICK)
    store = Store(Path("out/features.zarr"))
    assert set(store.read_groups("held_out")) == set(map(str, range(16, 24)))
    assert set(store.read_groups("train")) == set(map(str, range(16)))


def test_feature_files_and_label_tables_give_the_result_of_the_library():
    features, labels = make_grouped_features()
    expected = get_accuracy(tgo.observe(features, labels, groups=PATIENTS))
    assert expected < 0.8
    np.savez("grouped.npz", final=features, labels=labels, patient_ids=PATIENTS)
    ids = [f"{index}.png" for index in range(96)]
    np.savez("named.npz", final=features, ids=ids)
    rows = pd.DataFrame({"path": ids, "Video ID": PATIENTS, "label": labels})
    rows.sample(frac=1, random_state=0).to_csv("labels.csv", index=False, sep=";")
    for arguments in (["grouped.npz"], ["named.npz", "--labels", "labels.csv"]):
        assert "Groups: 24 by" in command("observe", *arguments, *QUICK)
        assert get_accuracy(tgo.load("out")) == pytest.approx(expected)
    command("observe", "grouped.npz", "--group-column", "none", *QUICK)
    assert get_accuracy(tgo.load("out")) > 0.95


def test_a_probe_fitted_on_another_file_excludes_shared_groups():
    features, labels = make_grouped_features()
    for name, rows in (("even", slice(0, None, 2)), ("odd", slice(1, None, 2))):
        np.savez(name, final=features[rows], labels=labels[rows], donor=PATIENTS[rows])
    np.savez("other", final=features[::-1] + 5, labels=labels)
    sets = ["--set", "train=odd.npz", "--set", "other=other.npz"]
    output = command("observe", "even.npz", *sets, "--group-column", "donor", *QUICK)
    assert "The set other has no column donor" in output
    assert get_accuracy(tgo.load("out").select("held_out")) < 0.8


def test_undeclared_groups_in_the_training_set_are_the_first_answer():
    generator, clips = np.random.default_rng(0), np.arange(400) // 10
    features = generator.normal(size=(40, 128))[clips] + generator.normal(size=(400, 128))
    train_mask, labels = np.arange(400) % 10 > 1, clips % 2
    sets = {"train": (features[train_mask], labels[train_mask])}
    observation = tgo.observe(features[~train_mask], labels[~train_mask], sets=sets)
    answer = observation.findings["answers"][0]
    assert (answer["id"], answer["set"]) == ("group_leakage", "held_out")
    assert answer["value"] < 0.75 < get_accuracy(observation)
    assert "images of the set train" in answer["sentence"]


def test_pickled_groups_are_not_silently_ignored():
    features, labels = make_grouped_features()
    np.savez("features.npz", final=features, labels=labels, patient=PATIENTS.astype(object))
    assert "--group-column none" in command("inspect", "features.npz", code=1)


def test_near_identical_samples_of_one_group_are_measured():
    features = np.random.default_rng(0).normal(size=(48, 32))
    features = np.r_[features, features + 1e-5]
    groups = np.r_[:48, :40, 100:108]
    images = tgo.observe(
        features, np.arange(96) % 2, groups=groups, metrics=["fisher_ratio"]
    ).images
    assert images.dropna(subset="copy_of").id.tolist() == [str(row) for row in range(88, 96)]


def test_a_recorder_aligns_groups_with_its_dataset():
    features, labels = make_grouped_features()
    dataset = TensorDataset(torch.from_numpy(features), torch.from_numpy(labels))
    loader = DataLoader(dataset, 16, sampler=SubsetRandomSampler(range(95, 7, -1)))
    model, options = torch.nn.Sequential(torch.nn.Identity()), {"metrics": ["probe_accuracy"]}
    expected = get_accuracy(tgo.observe(features[8:], labels[8:], groups=PATIENTS[8:]))
    for groups in (PATIENTS, lambda id_: int(id_) // 4):
        observation = tgo.observe_model(model, loader, ["0"], groups=groups, **options)
        assert get_accuracy(observation) == pytest.approx(expected)

    with pytest.raises(TgoError, match="keys held_out, train"):
        tgo.Recorder(model, loader, ["0"], groups=PATIENTS, sets={"train": loader})
    custom_loader = type("CustomLoader", (DataLoader,), {})(dataset, 16, shuffle=True)
    with pytest.raises(TgoError, match="order is random"):
        tgo.Recorder(model, custom_loader, ["0"], groups=PATIENTS)
    tgo.Recorder(model, loader, ["0"], out="run", groups=PATIENTS, **options).record(0)
    with pytest.raises(TgoError, match="other groups"):
        tgo.Recorder(model, loader, ["0"], out="run", resume=True, **options).record(1)
