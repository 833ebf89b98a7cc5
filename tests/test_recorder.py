"""A user's own model and training loop."""

import random
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import torchvision
from support import ROOT, blobs, run, values
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tgo
from tgo.geometry import registry

POINTS, LABELS = (torch.tensor(array) for array in blobs())
DATA = TensorDataset(POINTS.float(), LABELS)
FEW = {"metrics": ["fisher_ratio", "cka"]}


def network():
    torch.manual_seed(0)
    layers = [
        nn.Linear(12, 8),
        nn.ReLU(inplace=True),
        nn.BatchNorm1d(8),
        nn.Dropout(),
        nn.Linear(8, 4),
    ]
    return nn.Sequential(*layers)


def test_named_layers_give_the_same_as_their_features():
    model = network()
    seen = tgo.observe_model(model, DataLoader(DATA, 50), ["0", "4"])
    direct = tgo.observe({"0": model[0](POINTS.float()), "4": model.eval()(POINTS.float())}, LABELS)
    np.testing.assert_allclose(seen.table.value, direct.table.value, rtol=1e-4)


def test_recording_leaves_training_exactly_as_it_would_be():
    def train(record):
        model = network()
        model[2].eval()
        random.seed(1), np.random.seed(1)
        loader = DataLoader(DATA, 30, shuffle=True, generator=torch.Generator().manual_seed(1))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        recorder = tgo.Recorder(model, loader, ["1", "4"], **FEW)
        for epoch in range(3):
            if record:
                recorder.record(epoch)
            for inputs, labels in loader:
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(inputs), labels).backward()
                optimizer.step()
        weights = [tensor.tolist() for tensor in model.state_dict().values()]
        return recorder, (weights, [m.training for m in model], random.random(), np.random.rand())

    recorder, watched = train(record=True)
    assert watched == train(record=False)[1]
    fisher = recorder.finish().table.query("layer == '4' and metric == 'fisher_ratio'")
    assert fisher.epoch.tolist() == [0, 1, 2]
    assert fisher.value.iloc[-1] > fisher.value.iloc[0]


def test_torchvisions_vit_gives_its_cls_token():
    model = torchvision.models.VisionTransformer(16, 8, 1, 2, 8, 16).eval()
    images, outputs = torch.randn(120, 3, 16, 16), []
    seen = tgo.observe_model(model, [(images, LABELS)], ["encoder.ln"], **FEW)
    model.encoder.ln.register_forward_hook(lambda *call: outputs.append(call[2][:, 0]))
    model(images)
    assert values(seen).fisher_ratio == pytest.approx(
        values(tgo.observe(outputs[0], LABELS)).fisher_ratio
    )


def test_mistakes_are_named(tmp_path):
    loader = DataLoader(DATA, 50)
    with pytest.raises(tgo.TgoError, match=r"no layer 'fc'\. The model has: 0, 1, 2, 3, 4"):
        tgo.Recorder(network(), loader, ["fc"])
    relu = nn.ReLU()
    with pytest.raises(tgo.TgoError, match="Layer 0 ran 2 times"):
        tgo.observe_model(nn.Sequential(relu, relu), loader, ["0"])

    batches = [(POINTS.float(), LABELS)]
    recorder = tgo.Recorder(network(), batches, ["0"], out=tmp_path)
    recorder.record(1)
    with pytest.raises(tgo.TgoError, match="later than"):
        recorder.record(1)
    batches[0] = (POINTS.float().flip(0), LABELS.flip(0))
    with pytest.raises(tgo.TgoError, match="another order"):
        recorder.record(2)
    with pytest.raises(tgo.TgoError, match=r"already has features\.zarr"):
        tgo.Recorder(network(), loader, ["0"], out=tmp_path)


def test_record_returns_the_rows_that_finish_has():
    recorder = tgo.Recorder(network(), DataLoader(DATA, 50), ["0", "4"], **FEW)
    rows = pd.concat([recorder.record(epoch) for epoch in (0, 2.5)], ignore_index=True)
    table = recorder.finish().table
    pd.testing.assert_frame_equal(rows, table[table.metric != "cka_to_last"])
    assert rows.epoch.unique().tolist() == [0, 2.5]


def record(out, epochs, shift=0, **options):
    """A model whose weights tell the epoch."""
    model = network()
    recorder = tgo.Recorder(model, DataLoader(DATA, 50), ["0", "4"], out=out, **FEW, **options)
    for epoch in epochs:
        torch.manual_seed(epoch + shift)
        model[0].reset_parameters()
        recorder.record(epoch)
    return recorder


def test_a_resumed_recording_equals_an_unbroken_one(tmp_path):
    expected = record(tmp_path / "whole", range(4)).finish().table
    record(tmp_path / "broken", [0, 1])
    record(tmp_path / "broken", [2, 3], shift=50, resume=True)  # lost in a crash
    resumed = record(tmp_path / "broken", [0, 2, 3], resume=True)
    pd.testing.assert_frame_equal(resumed.finish().table, expected)
    assert record(tmp_path / "broken", [4], resume=True).finish().table.epoch.max() == 4


def test_resuming_never_mixes_two_runs(tmp_path):
    first = record(tmp_path, [0, 1])
    with pytest.raises(tgo.TgoError, match="starts at epoch 0 with other weights"):
        record(tmp_path, [0], shift=9, resume=True)
    other_images = DataLoader(TensorDataset(POINTS.float() + 1, LABELS), 50)
    with pytest.raises(tgo.TgoError, match="other images"):
        tgo.Recorder(network(), other_images, ["0", "4"], out=tmp_path, resume=True).record(2)
    with pytest.raises(tgo.TgoError, match="other layers"):
        tgo.Recorder(network(), DataLoader(DATA, 50), ["0"], out=tmp_path, resume=True).record(2)
    assert record(tmp_path, [2], resume=True).epochs == [0, 1, 2]
    for action in (lambda: first.record(2), first.finish):
        with pytest.raises(tgo.TgoError, match="Another recorder"):
            action()


def test_an_own_metric_is_at_every_checkpoint_and_cannot_shadow_tgos(monkeypatch):
    registry.select()
    monkeypatch.setattr(registry, "_METRICS", dict(registry._METRICS))

    @tgo.metric("Width")
    def width(features, labels):
        return features.shape[1]

    recorder = tgo.Recorder(network(), DataLoader(DATA, 50), ["0", "4"])
    for _ in range(3):
        recorder.record()
    assert recorder.finish().table.query("metric == 'width'").value.tolist() == [8, 4] * 3
    with pytest.raises(tgo.TgoError, match="has a metric named fisher_ratio already"):

        @tgo.metric("Mine")
        def fisher_ratio(cloud):
            return 1


def test_memory_does_not_grow_with_the_images_that_have_passed():
    code = """
import psutil, torch, tgo
from torch import nn
model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.ReLU())
used = []
def batches():
    for _ in range(250):
        used.append(psutil.Process().memory_info().rss / 1e6)
        yield torch.randn(32, 3, 24, 24), torch.arange(32) % 4
tgo.Recorder(model, batches(), ["1", "3"], metrics=["fisher_ratio"], tokens=False).record()
print(max(used[150:]) - max(used[:50]))
"""
    assert float(run(sys.executable, "-c", code, cwd=ROOT).split()[-1]) < 40
