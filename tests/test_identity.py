"""Weights, data and code are identified by their content."""

import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from planted import planted
from support import command, image_folder, run, save_test_model

import tgo
from tgo.fingerprints import hash_functions, hash_sources
from tgo.formats.manifest import Hashes
from tgo.geometry import registry

pytestmark = pytest.mark.usefixtures("elsewhere")
METRIC_SOURCE = """
import functools, threading
import numpy as np
import torch

SCALE, NAMES = 2.0, {"a", "b", "c"}
WEIGHTS, BIAS = np.array([3.0]), torch.tensor([4.0])

class Model:
    offset = 5.0
    def __init__(self, gain): self.gain = gain
    @staticmethod
    def shift(): return 6.0
    @property
    def total(self): return self.gain + 7.0

MODEL = Model(8.0)

@functools.cache
def count_down(count):
    return count_down(count - 1) if count else 9.0

@torch.no_grad()
def decorated():
    return 10.0

def make_metric(captured):
    def metric(features, labels, power=11.0):
        import metric_helpers
        nested = lambda: 12.0
        parts = SCALE, NAMES, WEIGHTS, BIAS, MODEL, count_down(1), decorated(), captured, nested()
        return np.mean(features) + metric_helpers.compute_term() + 13.0, parts
    return metric

metric = make_metric(14.0)
"""
HELPER_SOURCE = "TERM = 15.0\ndef compute_term(): return TERM + 16.0\n"


@pytest.fixture
def hash_metric(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def hash_edited(old="", new=""):
        Path("metric.py").write_text(METRIC_SOURCE.replace(old, new))
        Path("metric_helpers.py").write_text(HELPER_SOURCE.replace(old, new))
        sys.modules.pop("metric_helpers", None)
        return hash_functions([runpy.run_path("metric.py")["metric"]])

    yield hash_edited
    sys.modules.pop("metric_helpers", None)


def test_a_metric_hash_changes_with_everything_that_the_metric_reads(hash_metric):
    original = hash_metric()
    assert hash_metric("import torch", "import torch  # a comment\n") == original
    for value in range(2, 17):
        assert hash_metric(f"{value}.0", f"{value}.5") != original, value
    assert hash_metric("np.mean", "np.max") != original
    assert hash_metric("Model(8.0)", "threading.Lock()") != hash_metric(
        "Model(8.0)", "threading.Lock()"
    )


def test_a_metric_hash_is_equal_in_every_process(hash_metric):
    hash_metric()
    ending = """
from tgo.fingerprints import hash_functions
from tgo.geometry.registry import select
print(hash_functions([metric, *(each.function for each in select())]))
"""
    Path("main.py").write_text(METRIC_SOURCE + ending)
    outputs = {run(sys.executable, "main.py", cwd=".", env={"PYTHONHASHSEED": s}) for s in "12"}
    assert len(outputs) == 1


def test_a_resumed_recorder_recomputes_only_an_edited_metric(monkeypatch):
    monkeypatch.setattr(registry, "_METRICS", {m.name: m for m in registry.select()})
    loader = [(torch.rand(20, 4, generator=torch.Generator().manual_seed(0)), torch.arange(20) % 2)]
    model = torch.nn.Sequential(torch.nn.Linear(4, 4))

    def record(value, epoch):
        @tgo.metric("Constant")
        def constant(features, labels):
            return value

        recorder = tgo.Recorder(model, loader, ["0"], out="run", resume=True, metrics=["constant"])
        recorder.record(epoch)
        return recorder

    record(0.5, 0)
    record(0.5, 1)
    assert len(list(Path("run/.tgo-measured").iterdir())) == 1
    assert record(0.9, 2).finish().table.value.tolist() == [0.9] * 3


def test_a_source_hash_ignores_comments_and_docstrings():
    def hash_text(source):
        Path("module.py").write_text(source)
        return hash_sources([Path("module.py")])

    original = hash_text('"""One."""\nRATE = 0.1\n')
    assert hash_text('"""Two."""\n\nRATE = (0.1)  # per step\n') == original
    assert hash_text('"""One."""\nRATE = 0.2\n') != original


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "make one group"),
        ({"source": "other"}, "have the same data"),
        ({"source": None}, "have the same data"),
        ({"code": "other"}, "have the same code"),
    ],
)
def test_seeds_are_pooled_only_with_the_same_data_and_code(changes, message):
    for seed in (0, 1):
        params = {"data": {"source": f"copy{seed}", "seed": seed}, "train": {"seed": 0}}
        results = planted({}, 2, 2, 0.01, seed=seed, params=params).results
        hashes = Hashes(source="same", code="same").replace(**changes if seed else {})
        manifest = results.manifest.replace(hashes=hashes, data_hash=f"split{seed}")
        replace(results, manifest=manifest).write(Path(f"run{seed}"))
    assert message in command("compare", "run0", "run1")


def test_weights_and_images_with_equal_names_are_told_apart():
    image_folder(Path("images"))
    image_folder(Path("others"), size=(17, 17))
    model = save_test_model("best.pth")

    def run_observe(name, source, seed):
        options = ["--seed", seed, "--figures", "none", "--out", name]
        metrics = ["--metric", "fisher_ratio", "--metric", "centroid_distance"]
        command("observe", *model, "--images", source, *options, *metrics)

    run_observe("first", "images", 0)
    run_observe("moved", "others", 0)
    weights = torch.load("best.pth")
    torch.save(weights | {"norm.weight": torch.linspace(0, 9, 192)}, "best.pth")
    run_observe("retrained", "images", 1)

    assert "on other images" in command("compare", "first", "moved")
    output = command("compare", "first", "retrained")
    assert "have the same weights" in output
    assert "on other images" not in output
    notes = pd.read_csv("comparison/compare_differences.csv").set_index("metric").note
    assert "scale" in notes.centroid_distance


def test_rows_without_ids_are_the_same_images_only_if_they_correspond():
    generator, labels = np.random.default_rng(0), np.arange(300) % 3
    first, disjoint = generator.normal(size=(2, 300, 12)) + np.eye(12)[labels]
    second = first @ generator.normal(size=(12, 12)) + 0.5 * generator.normal(size=(300, 12))
    for name, features in (("first", first), ("second", second), ("disjoint", disjoint)):
        tgo.observe(features, labels, metrics=["probe_accuracy"]).results.write(Path(name))
    assert "on other images" not in command("compare", "first", "second")
    assert "on other images" in command("compare", "first", "disjoint")
