"""Training, extraction and dynamics on an NVIDIA GPU, against eager mode and the CPU."""

import copy
import os
import signal

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from support import LOOPBACK, command, image_folder

import tgo
from tgo.adapters.adapter import adapt
from tgo.dynamics.hessian import Hessian
from tgo.dynamics.loss import Loss
from tgo.extract.extractor import Extractor
from tgo.extract.params import ExtractParams
from tgo.formats import checkpoints
from tgo.models import transfer
from tgo.models.inputs import prepared_inputs
from tgo.models.params import ModelParams
from tgo.models.spec import build, resolve
from tgo.prepare.params import DataParams
from tgo.prepare.stage import prepare
from tgo.train.augment import draw_crops
from tgo.train.batches import BatchLoader
from tgo.train.params import TrainParams
from tgo.train.stage import train
from tgo.train.trainer import Trainer

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
MODEL_PARAMS = ModelParams(depth=2, width=32, heads=2, patch=4, image_size=16)


@pytest.fixture(autouse=True)
def use_deterministic_convolutions(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)


def prepare_images(directory, sizes):
    for index, size in enumerate(sizes):
        image_folder(directory / "source", 60 // len(sizes), 100 * index, size)
    params = DataParams(source=str(directory / "source"))
    return prepare(params.listing(), params, directory / "prepared")


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return prepare_images(tmp_path_factory.mktemp("images"), [(40, 24), (20, 50), (30, 30)])


def make_trainer(images, cuda_graph, model_params=MODEL_PARAMS, **options):
    params = TrainParams(epochs=2, batch_size=8, **options)
    spec = resolve(model_params, 3)
    torch.manual_seed(0)
    model = build(spec, drop_path=params.drop_path)
    return Trainer(model, spec, images, params, CUDA, cuda_graph=cuda_graph)


def compute_losses(trainer):
    with trainer.tuned():
        return torch.stack([loss for epoch in range(2) for loss in trainer.epoch(epoch)]).cpu()


@pytest.mark.parametrize("sizes", [[(24, 24)], [(40, 24), (20, 50), (9, 11)]])
@pytest.mark.parametrize("resident_fraction", [0.5, 0])
def test_crops_agree_with_the_cpu(tmp_path, sizes, resident_fraction, monkeypatch):
    monkeypatch.setattr(transfer, "RESIDENT_MEMORY_FRACTION", resident_fraction)
    images, rng = prepare_images(tmp_path, sizes), np.random.default_rng(0)
    rows = rng.choice(images.train, (9, 8))
    heights, widths, _ = images.shapes[rows.ravel()].T
    maps = draw_crops(widths / heights, 0.5, True, rng).unflatten(0, rows.shape)
    loaders = [BatchLoader(images, resolve(MODEL_PARAMS, 3), device) for device in (CUDA, CPU)]
    actual, expected = (torch.cat([*loader.iter_batches(rows, maps)]) for loader in loaders)
    assert (loaders[0]._resident_pixels is not None) == bool(resident_fraction)
    # The CPU rounds to uint8 between the two passes of its filter.
    torch.testing.assert_close(actual.cpu(), expected.float(), atol=1.5, rtol=0)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_captured_run_follows_eager_run(images, precision):
    captured, eager = (make_trainer(images, graph, precision=precision) for graph in (True, False))
    losses = compute_losses(captured)
    assert captured.step_fn.graph is not None
    assert losses[-5:].mean() < 0.6 * losses[0]
    torch.testing.assert_close(losses, compute_losses(eager), atol=1e-4, rtol=0)


def test_captured_run_updates_batch_norm(images):
    model_params = ModelParams(name="test_resnet", image_size=32)
    trainers = [make_trainer(images, graph, model_params) for graph in (True, False)]
    torch.testing.assert_close(*map(compute_losses, trainers), atol=1e-4, rtol=0)
    assert trainers[0].step_fn.graph is not None
    torch.testing.assert_close(*(trainer.model.state_dict() for trainer in trainers))


def test_compiled_captured_run_follows_eager_run(images):
    options = {"precision": "fp32", "drop_path": 0.0}  # compiled code draws other random numbers
    compiled = make_trainer(images, True, compile=True, **options)
    expected = compute_losses(make_trainer(images, False, **options))
    torch.testing.assert_close(compute_losses(compiled), expected, atol=5e-3, rtol=0)
    assert compiled.step_fn.graph is not None


@pytest.mark.parametrize("host_fn", [lambda x: float(torch.rand(())), lambda x: x.std().item()])
def test_model_that_uses_the_host_stays_eager(images, host_fn, capsys):
    trainers = [make_trainer(images, graph) for graph in (True, False)]
    for trainer in trainers:
        trainer.model.norm.register_forward_hook(lambda _, __, x: x * host_fn(x.detach()))
    torch.testing.assert_close(*map(compute_losses, trainers), atol=1e-4, rtol=0)
    assert trainers[0].step_fn.graph is None
    assert "without a CUDA graph" in capsys.readouterr().err


def test_captured_run_works_under_ddp(images, tmp_path, monkeypatch):
    expected = compute_losses(make_trainer(images, False))
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", LOOPBACK["GLOO_SOCKET_IFNAME"])
    torch.distributed.init_process_group("nccl", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        trainer = make_trainer(images, True)
        torch.testing.assert_close(compute_losses(trainer), expected, atol=1e-4, rtol=0)
        assert isinstance(trainer.forward, torch.nn.parallel.DistributedDataParallel)
        trainer.step_fn.graph.reset()
    finally:
        torch.distributed.destroy_process_group()


def test_captured_run_resumes_within_an_epoch(images, tmp_path, monkeypatch):
    params = TrainParams(epochs=3, batch_size=8)
    train(images, MODEL_PARAMS, params, CUDA, tmp_path, cuda_graph=True)
    set_learning_rate = Trainer._set_learning_rate

    def signal_in_second_epoch(trainer, step):
        set_learning_rate(trainer, step)
        if step == trainer.steps_per_epoch + 5:
            os.kill(os.getpid(), signal.SIGUSR1)

    monkeypatch.setattr(Trainer, "_set_learning_rate", signal_in_second_epoch)
    (work_directory := tmp_path / "resumed").mkdir()
    with pytest.raises(tgo.TgoError, match="step 6 of epoch 2"):
        train(images, MODEL_PARAMS, params, CUDA, work_directory, cuda_graph=True)
    train(images, MODEL_PARAMS, params, CUDA, work_directory, cuda_graph=True)
    actual, expected = (
        checkpoints.Checkpoints.open(root / checkpoints.FOLDER)
        for root in (work_directory, tmp_path)
    )
    assert [saved.epoch for saved in actual.manifest.checkpoints] == [0, 1, 2, 3]
    torch.testing.assert_close(actual.weights(-1), expected.weights(-1))


def test_extraction_agrees_with_the_cpu_and_does_not_synchronize(images, monkeypatch):
    monkeypatch.setattr("tgo.models.inputs.LARGEST_BATCH", 7)
    spec = resolve(MODEL_PARAMS, 3)
    model, inputs = build(spec), prepared_inputs(images, images.sample, spec, None)
    count = len(images.sample)
    expected = Extractor(adapt(model), ExtractParams()).extract(inputs.batches(CPU), count=count)

    def iter_checked_batches():
        """The first batch selects each layer's precision on the host."""
        for batch in inputs.batches(CUDA):
            yield batch
            torch.cuda.set_sync_debug_mode("error")
        torch.cuda.set_sync_debug_mode("default")

    extractor = Extractor(adapt(model.to(CUDA)), ExtractParams())
    for _ in ("streamed", "resident"):
        try:
            actual = extractor.extract(iter_checked_batches(), count=count)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        monkeypatch.setattr(inputs, "pixels", None)
        assert actual.keys() == expected.keys()
        for key, values in expected.items():
            np.testing.assert_allclose(actual[key], values, rtol=1e-4, atol=1e-4, err_msg=str(key))


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_batched_hessian_products_agree_with_the_cpu(name):
    torch.manual_seed(0)
    options = {"img_size": 32} if name == "test_vit" else {}
    model = timm.create_model(name, num_classes=3, **options)
    inputs, targets = torch.randn(12, 3, 32, 32), torch.arange(12) % 3
    vectors = torch.randn(3, sum(weight.numel() for weight in model.parameters()))
    products = []
    for device in (CPU, CUDA):
        loss = Loss(adapt(copy.deepcopy(model).to(device)), inputs, targets)
        with loss.running():
            hessian = Hessian(loss)
            products.append(torch.stack(hessian.times(list(vectors.to(device)))).cpu())
    assert hessian.max_vector_count >= 3
    assert (products[0] - products[1]).norm() < 1e-3 * products[0].norm()


def test_observe_defaults_to_the_device_of_its_input_and_ignores_tf32():
    features = torch.randn(3000, 256, generator=torch.Generator().manual_seed(0))
    labels = np.arange(3000) % 10
    expected, device_features = tgo.observe(features, labels), features.to(CUDA)
    torch.cuda.reset_peak_memory_stats()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cuda"), torch.inference_mode():
            actual = tgo.observe(device_features, labels)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert torch.cuda.max_memory_allocated() > torch.cuda.memory_allocated() + 2 * features.nbytes
    pd.testing.assert_series_equal(actual.table.value, expected.table.value, rtol=1e-8)


def test_observe_survives_a_nearly_full_gpu(capsys):
    features = np.random.default_rng(0).standard_normal((20_000, 16))
    options = {"metrics": ["intrinsic_dimension"]}
    expected = tgo.observe(features, device="cuda", **options).table
    torch.cuda.empty_cache()
    allowed_bytes = torch.cuda.memory_reserved() + 2**28  # less than one full-size tile
    torch.cuda.set_per_process_memory_fraction(allowed_bytes / torch.cuda.mem_get_info()[1])
    try:
        actual = tgo.observe(features, device="cuda", **options).table
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "on the CPU" not in capsys.readouterr().err
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-8)


def test_doctor_passes():
    assert command("doctor", "--device", "cuda:0").count(" ok\n") == 10
