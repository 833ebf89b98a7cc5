"""The pipeline through real `dvc` commands."""

import json
import re
import sys

import numpy as np
import pandas as pd
import pytest
import vl_convert
import zarr
from support import Repo, image_folder, picture, run, stages_run

import tgo

OUTPUTS = ("data", "models", "features", "metrics", "plots")


def test_a_run_learns_and_a_second_does_nothing(repo):
    summary = json.loads((repo.path / "metrics/summary.json").read_text())
    assert summary["probe_accuracy"] > 0.85
    assert summary["held_out_accuracy"] > 0.85
    assert stages_run(repo.dvc("repro")) == []
    assert repo.git("status", "--porcelain") == ""


def test_plain_zarr_opens_the_features_and_observe_agrees_with_measure(baseline):
    store = zarr.open(baseline.path / "features/features.zarr", mode="r")
    assert store.attrs["layers"] == ["patch_embed", "block_01", "block_02", "final"]
    assert store["layers/final"].shape == (4, 90, 16)
    assert store["image_ids"][0].item().startswith("val/")
    layers = {name: store[f"layers/{name}"][1] for name in store.attrs["layers"]}
    direct = tgo.observe(layers, store["labels"][:]).table
    staged = tgo.load(baseline.path).table.query("epoch == 1")
    both = direct.merge(staged, on=["layer", "metric"])
    assert len(both) == len(direct)
    both = both[~both.metric.str.endswith("_gain")]  # these need the stream inside the blocks
    for column in ("value", "low", "high", "chance"):
        np.testing.assert_allclose(both[f"{column}_x"], both[f"{column}_y"], rtol=1e-6)


def test_groups_and_label_conflicts_pass_through_every_stage(repo, tmp_path):
    paths = sorted(image_folder(tmp_path / "images", 40).glob("*/*"))
    paths[-1].write_bytes(paths[0].read_bytes())
    rows = [(path, path.parent.name, index // 4) for index, path in enumerate(paths)]
    pd.DataFrame(rows, columns=["path", "label", "donor"]).to_csv(tmp_path / "table.csv")
    repo.set("data", source=str(tmp_path / "table.csv"), classes=None, group_column="donor")
    repo.set("train", epochs=1, batch_size=32)
    assert "Groups: 30 by donor" in repo.dvc("repro")
    observation = tgo.load(repo.path)
    assert "Each of the 6 groups is held out whole" in str(observation)
    assert set(observation.images.query("suspect").id) == {
        "images/red/039.png",
        "images/blue/000.png",
    }
    hashes = observation.results.manifest.hashes
    assert all((hashes.weights, hashes.source, hashes.images, hashes.code))


def test_every_empty_value_has_a_reason_and_the_last_checkpoint_matches_itself(baseline):
    table = pd.read_csv(baseline.path / "metrics/geometry.csv")
    assert ",".join(table) == "epoch,step,layer,metric,value,low,high,chance,n,note"
    assert table[table.value.isna()].note.notna().all()
    drift = table[(table.metric == "cka_to_last") & (table.layer == "final")].value
    assert drift.iloc[-1] == pytest.approx(1, abs=1e-5)
    assert drift.iloc[0] < 0.95


def test_a_deeper_experiment_compares_with_the_baseline(repo):
    output = repo.dvc("exp", "run", "-S", "model.depth=3", "-S", "train.min_lr=1e-5", "-n", "deep")
    assert stages_run(output) == ["train", "extract", "dynamics", "measure", "publish"]
    shown = repo.dvc("exp", "show", "--csv") + repo.dvc("plots", "diff")
    assert "deep" in shown
    assert "WARNING" not in output.replace("WARNING: 'plots/figures' is empty", "") + shown
    changes = json.loads(repo.dvc("metrics", "diff", "--json"))["metrics/summary.json"]
    assert changes["fisher_ratio"]["diff"] != 0

    charts = json.loads(repo.dvc("plots", "diff", "--json"))["data"]
    chart = charts["plots/data/headline/probe_accuracy.json"][0]["content"]
    labels = re.findall(r">([^<]+)</text>", vl_convert.vegalite_to_svg(chart))
    assert {"HEAD", "workspace", "Relative depth"} <= set(labels)
    assert (labels.count("block_02"), labels.count("block_03")) == (2, 1)

    compared = run("tgo", "compare", "HEAD", "deep", cwd=repo.path)
    assert "With one seed each" in compared or "cannot be told from model.depth=2" in compared
    assert "model.depth=3" in (repo.path / "comparison/compare.html").read_text()


def test_edits_rerun_only_what_they_affect(repo):
    repo.edit("src/tgo/publish/figures/style.py", "#1f4e79", "#000000")
    assert stages_run(repo.dvc("repro")) == ["publish"]

    (repo.path / "src/tgo/geometry/metrics/mine.py").write_text(
        "from tgo.geometry.registry import metric\n\n"
        "@metric('Width')\ndef layer_width(cloud):\n    return cloud.width\n"
    )
    assert stages_run(repo.dvc("repro")) == ["measure", "publish"]
    records = json.loads((repo.path / "plots/data/other/layer_width.json").read_text())
    assert {record["value"] for record in records} == {16}


def test_own_metrics_run_in_workers_and_again_when_a_helper_changes(repo):
    repo.set("compute", workers=2)
    repo.set("measure", metrics=["scaled_width"])
    (repo.path / "src/my_metrics/helper.py").write_text("def factor():\n    return 2\n")
    (repo.path / "src/my_metrics/mine.py").write_text(
        "import helper, tgo\n\n@tgo.metric('Width')\n"
        "def scaled_width(features, labels):\n    return features.shape[1] * helper.factor()\n"
    )
    for factor in (2, 3):
        repo.edit("src/my_metrics/helper.py", "return 2", f"return {factor}")
        assert stages_run(repo.dvc("repro")) == ["measure", "publish"]
        assert (
            tgo.load(repo.path).table.query("metric == 'scaled_width'").value.tolist()
            == [16 * factor] * 16
        )


def test_a_queued_experiment_runs_its_own_code(repo):
    file = "src/tgo/publish/summary.py"
    repo.edit(file, "    return summary", "    return summary | {'edited': 1}")
    repo.dvc("exp", "run", "--queue", "-n", "queued")
    repo.edit(file, "'edited': 1", "'edited': 2")
    repo.dvc("exp", "run", "--run-all")
    commit = repo.git("for-each-ref", "--format=%(objectname)", "refs/exps/*/*/queued").strip()
    assert json.loads(repo.git("show", f"{commit}:metrics/summary.json"))["edited"] == 1


def test_a_second_clone_pulls_everything_and_computes_nothing(repo, tmp_path):
    repo.dvc("remote", "add", "--default", "store", tmp_path / "remote")
    repo.commit()
    repo.dvc("push")
    for name, commands in {"pull": [["pull"], ["repro"]], "repro": [["repro", "--pull"]]}.items():
        run("git", "clone", "--quiet", repo.path, name, cwd=tmp_path)
        clone = Repo(tmp_path / name)
        assert stages_run("".join(clone.dvc(*command) for command in commands)) == []
        assert clone.contents(*OUTPUTS) == repo.contents(*OUTPUTS)


def test_a_slip_in_a_late_section_stops_the_first_stage(repo):
    repo.set("data", seed=1)
    repo.set("measure", protocol="papers")
    output = repo.dvc("repro", check=False)
    assert stages_run(output) == ["prepare"]
    assert "measure.protocol is 'papers', but should be 'default' or 'paper'" in output
    assert not (repo.path / "data/prepared").exists()


def test_a_changed_image_folder_is_prepared_again(repo, tmp_path):
    repo.set("data", source=str(image_folder(tmp_path / "my images")), classes=None)
    assert "24 training images" in repo.dvc("repro", "prepare")
    image_folder(tmp_path / "my images", start=10)
    assert "48 training images" in repo.dvc("repro", "prepare")


@pytest.mark.parametrize("hidden_by", ["link", "table"])
def test_images_that_dvc_cannot_see_are_watched_too(repo, tmp_path, hidden_by):
    real, source = image_folder(tmp_path / "real"), tmp_path / "source"
    source.mkdir()
    if hidden_by == "link":
        for folder in real.iterdir():
            (source / folder.name).symlink_to(folder)
    else:
        source /= "list.csv"
        source.write_text("".join(f"{file},{file.parent.name}\n" for file in real.glob("*/*")))
    repo.set("data", source=str(source), classes=None)
    assert stages_run(repo.dvc("repro", "prepare")) == ["prepare"]
    assert "stage 'prepare'" not in repo.dvc("repro", "prepare")
    before = repo.contents("data/prepared")
    picture((9, 9, 9), 99).save(real / "red/000.png")
    assert "Running stage 'prepare'" in repo.dvc("repro", "prepare")
    assert repo.contents("data/prepared") != before
    repo.set("data", source=str(real))
    repo.dvc("repro", "prepare")
    picture((9, 9, 9), 99).save(real / "red/000.png")  # a new time, but the same content
    assert "Running stage 'prepare'" not in repo.dvc("repro", "prepare")


def test_the_first_linked_directory_is_prepared(repo, tmp_path):
    repo.set("data", source=str(image_folder(tmp_path / "source")), classes=None)
    assert "3 classes" in repo.dvc("repro", "prepare")
    (tmp_path / "source/rose").symlink_to(image_folder(tmp_path / "other", start=10) / "red")
    assert "4 classes" in repo.dvc("repro", "prepare")
    repo.set("data", source="builtin/fashion-mnist-sample", classes=["Bag", "Coat"])
    repo.dvc("repro", "prepare")
    assert "Running" not in repo.dvc("repro", "prepare")


def test_prepare_keeps_a_users_pipeline_in_data(repo, tmp_path):
    pipeline_path, expected = repo.path / "data/dvc.yaml", "stages:\n  own:\n    cmd: echo 1\n"
    pipeline_path.write_text(expected)
    run(sys.executable, "src/run.py", "prepare", cwd=repo.path)
    repo.set("data", source=str(image_folder(tmp_path / "source")), classes=None)
    assert "did not write that file" in repo.dvc("repro", "prepare", check=False)
    assert pipeline_path.read_text() == expected


def test_other_dynamics_retrain_nothing_and_are_charted(repo):
    repo.set("dynamics", metrics=["hessian_top"], checkpoints=None)
    assert stages_run(repo.dvc("repro")) == ["dynamics", "measure", "publish"]
    records = json.loads((repo.path / "plots/data/other/hessian_top.json").read_text())
    assert [(r["epoch"], r["layer"]) for r in records] == [(epoch, "model") for epoch in range(4)]


def test_an_edit_during_a_stage_is_not_recorded_as_having_run(repo):
    repo.edit(
        "src/tgo/publish/summary.py",
        "    return summary",
        "    open(__file__, 'a').write('# edited meanwhile')\n    return summary",
    )
    lock = (repo.path / "dvc.lock").read_text()
    assert "changed while it ran" in repo.dvc("repro", check=False)
    assert (repo.path / "dvc.lock").read_text() == lock
