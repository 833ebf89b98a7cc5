"""Kills, full disks and damaged files, through real `dvc` commands."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from support import LOOPBACK, ROOT, run

from tgo.errors import TgoError
from tgo.formats import storage
from tgo.launch.stage import fingerprint
from tgo.params import read_params

OUTPUTS = ("models", "features", "metrics")


def fault(description):
    return {
        "env": {"PYTHONPATH": str(ROOT / "tests/faults"), "TGO_FAULT": description},
        "check": False,
    }


@pytest.fixture
def untrained(repo):
    """DVC knows of nothing after `prepare`."""
    shutil.rmtree(repo.path / ".dvc/cache/runs")
    for folder in ("models/checkpoints", "features/features.zarr", "features/features.dynamics"):
        shutil.rmtree(repo.path / folder)
    lock = repo.path / "dvc.lock"
    lock.write_text(lock.read_text().partition("\n  train:")[0] + "\n")
    return repo


def test_a_run_killed_again_and_again_ends_with_the_same_bytes(untrained, baseline):
    # Each fault, and what the attempt that meets it says about the one before.
    attempts = [
        ("SIGKILL os.rename state_2", "Epoch 1/3"),
        ("SIGKILL os.remove state_1", "Resumed after epoch 1 of 3"),
        ("SIGKILL os.link checkpoints.json", "Resumed after epoch 2 of 3"),
        ("SIGKILL os.rename layers/block_02/c/1/", "Resumed after epoch 3 of 3"),
        ("SIGKILL os.rename image_ids/c", "Resumed with 1 of 4 checkpoints extracted"),
        ("SIGKILL os.rename dynamics/69/geometry", "Resumed with 4 of 4 checkpoints extracted"),
        (r"SIGKILL os.rename parts/0-\w+/2.npz", "Resumed with the dynamics of 1 of 2"),
        (r"SIGKILL os.rename parts/2-\w+/arrays", "Running stage 'measure'"),
        ("SIGKILL os.rename metrics/classes.csv", "Resumed with 2 of 4 checkpoints measured"),
    ]
    for description, said in attempts:
        assert said in untrained.dvc("repro", **fault(description)), description
    assert "Measured 4 layers" in untrained.dvc("repro")
    assert untrained.contents(*OUTPUTS) == baseline.contents(*OUTPUTS)
    assert "no unfinished work" in run("tgo", "work", cwd=untrained.path)


def test_a_full_disk_and_ctrl_c_lose_nothing_and_changes_never_resume(untrained):
    assert "the disk is full" in untrained.dvc("repro", **fault("ENOSPC os.rename state_2"))
    output = untrained.dvc("repro", **fault("SIGINT os.rename state_3"))
    assert "Resumed after epoch 1" in output
    assert "Interrupted. Finished work is kept" in output

    untrained.set("train", lr=1e9, clip=None)
    output = untrained.dvc("repro", check=False)
    assert "Resumed" not in output
    assert "The loss diverged in epoch 1" in output
    assert run("tgo", "work", cwd=untrained.path).count("train-") == 2
    assert run("tgo", "work", "--clear", cwd=untrained.path).count("deleted") == 2
    assert not list((untrained.path / ".tgo/work").iterdir())


def test_the_work_folder_changes_with_parameters_code_and_data(repo, monkeypatch):
    monkeypatch.chdir(repo.path)
    stage = read_params(repo.path / "dvc.yaml")["stages"]["train"]
    keys = [fingerprint(stage)]
    for change in (
        lambda: repo.set("measure", seed=5),
        lambda: repo.set("model", depth=5),
        lambda: repo.edit("src/tgo/train/augment.py", "4 / 3", "3 / 2"),
        lambda: repo.edit("data/prepared/images.json", '"data_hash": "', '"data_hash": "0'),
    ):
        change()
        keys.append(fingerprint(stage))
    assert keys[0] == keys[1]
    assert len(set(keys)) == 4


def test_two_identical_runs_at_once_take_turns(untrained, baseline, tmp_path):
    twins = [untrained, untrained.copy(tmp_path / "twin")]
    env = {"DVC_ROOT": str(untrained.path)}  # as for two queued experiments
    with ThreadPoolExecutor() as pool:
        command = lambda twin: run(sys.executable, "src/run.py", "train", cwd=twin.path, env=env)  # noqa: E731
        assert "Waiting" in "".join(pool.map(command, twins))
    for twin in twins:
        assert twin.contents("models") == baseline.contents("models")


def test_a_damaged_chunk_is_named_and_the_advice_restores_it(repo):
    chunk = "features/features.zarr/layers/block_01/c/2/0/0"
    whole = (repo.path / chunk).read_bytes()
    (repo.path / chunk).write_bytes(whole[:-9])
    output = repo.dvc("repro", "--single-item", "measure", check=False)
    assert f"{chunk} is missing or damaged" in output
    assert "dvc checkout --force" in output
    repo.dvc("checkout", "--force")
    assert (repo.path / chunk).read_bytes() == whole


def test_output_that_will_not_fit_is_refused_before_the_work(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=3e9))
    storage.require_space(tmp_path, 2 * 10**9, "The features")
    monkeypatch.setenv("DVC_ROOT", ".")
    with pytest.raises(TgoError, match=r"copy in DVC's cache need 4\.00 GB, .* has 3\.00 GB free"):
        storage.require_space(tmp_path, 2 * 10**9, "The features")


@pytest.mark.parametrize("processes", [1, 2])
def test_a_schedulers_warning_saves_in_the_middle_of_an_epoch(untrained, tmp_path, processes):
    untrained.set("train", epochs=2, checkpoints="log:5", drop_path=0.3)
    untrained.set("compute", processes=processes)
    unbroken = untrained.copy(tmp_path / "unbroken")
    run(sys.executable, "src/run.py", "train", cwd=unbroken.path, env=LOOPBACK)
    warned = fault(r"SIGUSR1 os.rename step_0*7\.")
    warned["env"] |= LOOPBACK
    output = run(sys.executable, "src/run.py", "train", cwd=untrained.path, **warned)
    step = 7 if processes == 1 else 10
    assert f"saved at step {step} of epoch 1" in output
    output = run(sys.executable, "src/run.py", "train", cwd=untrained.path, env=LOOPBACK)
    assert f"Resumed after epoch 0 of 2, and {step} steps" in output
    weights = [r.contents("models/checkpoints") for r in (untrained, unbroken)]
    if processes > 1:  # the logged loss is summed in another order
        for files in weights:
            del files["models/checkpoints/checkpoints.json"]
    assert weights[0] == weights[1]
