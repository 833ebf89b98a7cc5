"""Writers replace only what tgo wrote and nobody has changed, and leave nothing stale."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import ROOT, append_text, blobs, command, image_folder, read_files, save_test_model

import tgo
from tgo.formats.ledger import LEDGER
from tgo.formats.tables import TABLE_COPIES
from tgo.sources.listing import list_source

pytestmark = pytest.mark.usefixtures("elsewhere")
OPTIONS = ("--metric", "probe_accuracy", "--figures", "none")


@pytest.fixture(autouse=True)
def save_features(tmp_path):
    features, labels = blobs()
    np.savez(tmp_path / "features.npz", final=features, labels=labels)


def observe_features(output_directory="out", *options, code=0):
    return command(
        "observe", "features.npz", "--out", output_directory, *OPTIONS, *options, code=code
    )


def observe_images(output_directory="out", *options, code=0):
    arguments = [*save_test_model(Path("weights.pth")), "--images", image_folder(Path("photos"))]
    return command("observe", *arguments, "--out", output_directory, *OPTIONS, *options, code=code)


def write_file(name, text="user content"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def make_recorder(**options):
    features, labels = (torch.tensor(array) for array in blobs())
    model, batches = torch.nn.Sequential(torch.nn.Linear(12, 4)), [(features.float(), labels)]
    return tgo.Recorder(model, batches, ["0"], out="out", metrics=["fisher_ratio"], **options)


def make_legacy_output(version):
    """Lay out stored results as 0.1.0 and 0.2.0 did: with a list of figures and no ledger."""
    shutil.copytree(ROOT / "tests/samples" / version / "metrics", "out")
    write_file("out/figures/.drawn", "overview.png")
    for name in ("figures/overview.png", "report.html", "summary.json", "findings.json"):
        write_file(f"out/{name}", f"old {name}")


@pytest.mark.parametrize(
    "name", ["images.csv", "figures/overview.png", "figures/probe_accuracy.png", "figures"]
)
def test_observe_rejects_a_file_that_it_did_not_write(name):
    write_file(f"out/{name}")
    assert f"already has {name}," in observe_features("out", "--figures", "png", code=1)
    assert read_files(Path("out")) == {name: b"user content"}


def test_observe_rejects_a_figure_added_after_an_earlier_run():
    observe_features()
    write_file("out/figures/overview.png")
    expected = read_files(Path("out"))
    assert "figures/overview.png" in observe_features("out", "--figures", "png", code=1)
    assert read_files(Path("out")) == expected


@pytest.mark.parametrize("name", ["images.csv", "report.html", "features.zarr/zarr.json"])
def test_observe_rejects_an_edited_file(name):
    observe_images()
    append_text(f"out/{name}", "\n")
    expected = read_files(Path("out"))
    assert f"{name}, changed since" in observe_features(code=1)
    assert read_files(Path("out")) == expected
    Path("out", name).rename("edited")
    observe_features()
    assert not Path("out/features.zarr").exists()


def test_a_ledger_cannot_name_a_file_outside_its_directory():
    observe_features()
    shutil.copy("out/report.html", "report.html")
    ledger = Path("out", LEDGER)
    ledger.write_text(ledger.read_text().replace('"report.html"', '"../report.html"'))
    assert "outside the ledger's directory" in observe_features(code=1)
    assert Path("report.html").exists()


@pytest.mark.parametrize("is_edited", [False, True])
def test_compare_rejects_a_foreign_or_edited_file(is_edited):
    for name, seed in (("first", 0), ("second", 1)):
        observe_features(name, "--seed", seed)
    for _ in range(2 * is_edited):
        command("compare", "first", "second", "--out", "paper")
    write_file("paper/compare_differences.csv")
    expected = read_files(Path("paper"))
    output = command("compare", "first", "second", "--out", "paper", code=1)
    assert "compare_differences.csv" in output
    assert read_files(Path("paper")) == expected


def test_results_and_a_comparison_share_a_directory():
    observe_features("first")
    observe_features("second", "--seed", 1)
    command("compare", "first", "second", "--out", "first")
    observe_features("first")
    assert Path("first/compare.html").exists()


def test_a_backbone_conflict_is_reported_before_any_model_loads():
    write_file("out/backbones.csv")
    output = command("observe", "first", "second", "--images", "photos", "--out", "out", code=1)
    assert "already has backbones.csv" in output


def test_load_returns_the_original_table_after_a_spreadsheet_rewrote_it(capsys):
    observe_features()
    expected = tgo.load("out").images
    edited = expected.sort_values("margin").assign(note="checked", reviewer="A")
    edited.to_csv("out/images.csv", sep=";", index=False)
    pd.testing.assert_frame_equal(tgo.load("out").images, expected)
    assert "images.csv has changed" in capsys.readouterr().err
    assert "reviewer" in Path("out/images.csv").read_text()


@pytest.mark.parametrize("name", ["images", "geometry"])
def test_load_ignores_added_rows_and_columns_without_the_table_copies(name):
    make_legacy_output("v2")
    assert not Path("out", TABLE_COPIES).exists()
    expected, path = getattr(tgo.load("out").results, name), Path(f"out/{name}.csv")
    lines = [f'"a, b",{line}' for line in path.read_text().splitlines()]
    path.write_text("\r\n".join([*lines, "user note"]), "utf-8-sig")
    pd.testing.assert_frame_equal(getattr(tgo.load("out").results, name), expected)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_output_without_a_ledger_moves_to_a_backup(version):
    make_legacy_output(version)
    shutil.copy("out/report.html", "out/figures/mine.png")
    expected = read_files(Path("out"))
    del expected["figures/mine.png"]
    assert "out.backup-" in observe_features()
    (backup_directory,) = Path().glob("out.backup-*")
    assert read_files(backup_directory) == expected
    assert Path("out/figures/mine.png").exists()
    assert "backup" not in observe_features()


def test_features_stay_only_with_the_results_that_were_measured_from_them():
    observe_images()
    expected = read_files(Path("out/features.zarr"))
    command("observe", "out/features.zarr", "--out", "out", *OPTIONS)
    tgo.load("out").save("out")
    assert read_files(Path("out/features.zarr")) == expected
    write_file("out/features.zarr/notes.txt")
    observe_features()
    assert read_files(Path("out/features.zarr")) == {"notes.txt": b"user content"}


def test_recorded_features_and_edited_results_survive():
    recorder = make_recorder()
    recorder.record()
    recorder.finish()
    assert "recorded during training" in observe_features(code=1)
    append_text("out/classes.csv", "user note\n")
    for action_fn in (recorder.finish, lambda: make_recorder(resume=True)):
        with pytest.raises(tgo.TgoError, match=r"classes\.csv, changed since"):
            action_fn()
    assert "user note" in Path("out/classes.csv").read_text()


@pytest.mark.parametrize("output_directory", ["photos/red", "photos/figures", "photos", "photos/x"])
def test_output_among_the_images_hides_none_and_adds_none(output_directory):
    image_folder(Path("photos"))
    Path("photos/blue").rename("photos/figures")
    expected = list_source("photos")
    observe_features(output_directory, "--figures", "png")
    observe_features("other", "--seed", 1)
    command("compare", output_directory, "other", "--out", output_directory)
    assert list_source("photos") == expected


def test_a_renamed_figure_is_no_class_and_an_added_image_is_named(capsys):
    expected = list_source(str(image_folder(Path("photos"))))
    observe_features("photos/results", "--figures", "png")
    Path("photos/results/figures/overview.png").rename("photos/results/figures/mine.png")
    assert list_source("photos") == expected
    shutil.copy("photos/red/000.png", "photos/results")
    list_source("photos")
    assert "results holds both tgo's output and other images" in capsys.readouterr().err


def test_legacy_output_in_a_class_directory_hides_no_image():
    expected = list_source(str(image_folder(Path("photos"))))
    make_legacy_output("v2")
    shutil.copytree("out", "photos/red", dirs_exist_ok=True)
    shutil.copytree(ROOT / "tests/samples/v2/features.zarr", "photos/green/features.zarr")
    assert list_source("photos") == expected


def test_the_staging_directory_of_a_killed_command_is_removed_but_not_of_a_live_one():
    write_file(
        "blocking.py",
        "import sys, tgo\n\n@tgo.metric('Blocking')\ndef blocking(features, labels):\n"
        "    print('started', flush=True)\n    return len(sys.stdin.read())\n",
    )
    arguments = ["features.npz", "--out", "out", "--metrics-from", "blocking.py"]
    executable = Path(sys.executable).with_name("tgo")
    with subprocess.Popen(
        [executable, "observe", *arguments, "--metric", "blocking"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        assert process.stdout.readline() == "started\n"
        observe_features()
        assert len(list(Path().glob(".tgo-*"))) == 1
        process.kill()
    observe_features()
    assert list(Path().rglob(".tgo-staging-*")) == []


def test_the_ledger_lists_every_output_file():
    observe_images("out", "--figures", "svg")
    ledger = json.loads(Path("out", LEDGER).read_text())
    assert (ledger["format"], ledger["version"]) == ("tgo-files", 1)
    assert ledger["checksums"]["results"].keys() == read_files(Path("out")).keys() - {LEDGER}
