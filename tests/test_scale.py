"""Several processes, a Dask cluster and an S3 remote, all on loopback."""

import json
import socket

import boto3
import numpy as np
import pandas as pd
import pytest
import torch
from distributed import Client, LocalCluster
from moto.server import ThreadedMotoServer
from support import LOOPBACK, Repo, run, stages_run

import tgo
from tgo.compute import ComputeParams
from tgo.formats.checkpoints import Checkpoints
from tgo.formats.features import FOLDER
from tgo.formats.store import Store
from tgo.measure.params import MeasureParams
from tgo.measure.plan import Plan
from tgo.measure.run import measure_to_folder


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_two_processes_train_and_extract_as_one_does(repo, tmp_path):
    # Neither the batch of 101, the 89 images nor the 3 checkpoints divide by two.
    repo.set("data", sample=89, balanced=False)
    repo.set("train", epochs=2, drop_path=0.0, lr=0.001)
    pair = repo.copy(tmp_path / "pair")
    repo.dvc("repro", "extract")
    pair.set("compute", processes=2)
    pair.dvc("repro", "train", env=LOOPBACK)
    # Two "nodes": the launcher runs torchrun twice.
    launcher = ["sh", "-c", '"$@" & "$@"; wait', "sh"]
    pair.set(
        "compute", processes=1, nodes=2, launcher=launcher, rendezvous=f"127.0.0.1:{free_port()}"
    )
    output = pair.dvc("repro", env=LOOPBACK | {"PET_LOCAL_ADDR": "127.0.0.1"})
    assert stages_run(output) == ["extract", "dynamics", "measure", "publish"]
    assert output.count("Extracted checkpoint") == 3

    alone, shared = (Checkpoints.open(r.path / "models/checkpoints") for r in (repo, pair))
    for weights in (both := [alone.weights(2), shared.weights(2)]):
        for name in [name for name in weights if name.endswith("qkv.bias")]:
            weights[name][16:32] = (
                0  # a key's bias has no effect, so AdamW moves it by rounding alone
            )
    torch.testing.assert_close(*both, rtol=0, atol=2e-5)
    pd.testing.assert_frame_equal(
        *(pd.DataFrame(c.manifest.model_dump()["log"]) for c in (alone, shared)), atol=1e-5
    )
    one, two = Store(repo.path / FOLDER), Store(pair.path / FOLDER)
    for index in range(3):
        for layer in one.manifest.layers:
            both = (store.pooled("held_out", layer, index) for store in (one, two))
            np.testing.assert_allclose(*both, atol=2e-4)


def test_workers_and_a_dask_cluster_give_the_same_table(baseline, tmp_path):
    expected, plan = (
        tgo.load(baseline.path).table,
        Plan(Store(baseline.path / FOLDER), MeasureParams()),
    )
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        on_cluster = ComputeParams(dask=cluster.scheduler_address)
        for name, compute in {"joblib": ComputeParams(workers=2), "dask": on_cluster}.items():
            measure_to_folder(plan, compute, tmp_path / name, tmp_path / name)
            pd.testing.assert_frame_equal(tgo.load(tmp_path / name).table, expected)

        with Client(cluster) as client:
            client.run(exec, "import tgo.measure.workers as w; w.LOADED_CODE = 'older'", {})
        with pytest.raises(tgo.TgoError, match="other tgo code"):
            measure_to_folder(plan, on_cluster, tmp_path / "stale", tmp_path / "stale")


@pytest.fixture
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    boto3.client("s3", endpoint_url=url, region_name="us-east-1", **keys).create_bucket(
        Bucket="runs"
    )
    yield url
    server.stop()


def test_results_and_experiments_travel_through_s3(repo, s3, tmp_path):
    repo.dvc("remote", "add", "--default", "store", "s3://runs/tgo")
    repo.dvc("remote", "modify", "store", "endpointurl", s3)
    repo.commit()
    run("git", "clone", "--quiet", "--bare", repo.path, "origin", cwd=tmp_path)
    repo.git("remote", "add", "origin", tmp_path / "origin")
    repo.dvc("push")
    pushed = repo.contents("data", "models", "features", "metrics")
    repo.dvc("exp", "run", "-S", "measure.protocol=paper", "-n", "theirs")
    repo.dvc("exp", "push", "origin", "theirs")

    run("git", "clone", "--quiet", "origin", "clone", cwd=tmp_path)
    clone = Repo(tmp_path / "clone")
    clone.dvc("pull")
    assert clone.contents("data", "models", "features", "metrics") == pushed
    clone.dvc("exp", "pull", "origin", "theirs")
    clone.dvc("exp", "apply", "theirs")
    assert (
        json.loads((clone.path / "metrics/run.json").read_text())["params"]["measure"]["protocol"]
        == "paper"
    )
    assert stages_run(clone.dvc("repro")) == []
