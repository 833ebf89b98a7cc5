"""Small jobs through tgo's own code, each on a device and on the CPU's plainest path."""

import copy
import io
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import timm
import torch
from torch.nn.functional import cross_entropy

from tgo.adapters.adapter import adapt
from tgo.dynamics.hessian import Hessian
from tgo.dynamics.loss import Loss
from tgo.errors import TgoError
from tgo.extract.extractor import Extractor
from tgo.extract.params import ExtractParams
from tgo.formats.features import PER_IMAGE, POOLED, Key
from tgo.formats.images import Images
from tgo.models.device import autocast, pick_precision, tuned
from tgo.models.params import ModelParams
from tgo.models.spec import build, resolve
from tgo.prepare.params import DataParams
from tgo.prepare.stage import prepare
from tgo.train.params import TrainParams
from tgo.train.trainer import Trainer

IMAGES, SIDE, STEPS = 32, 96, 10

Job = Callable[[], np.ndarray]


class Check(NamedTuple):
    name: str
    seconds: float
    reference_seconds: float
    gap: float  # the norm of the difference, over that of the reference
    allowed: float
    error: str = ""


def compared(name: str, job: Job, reference: Job, allowed: float) -> Check:
    try:
        (found, seconds), (expected, reference_seconds) = time_job(job), time_job(reference)
    except (
        RuntimeError,
        TgoError,
    ) as error:  # what torch and FAISS raise where a device lacks something
        return Check(name, np.nan, np.nan, np.nan, allowed, str(error).splitlines()[0])
    gap = float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
    return Check(name, seconds, reference_seconds, gap, allowed)


def model_checks(device: torch.device) -> Iterator[Check]:
    torch.manual_seed(0)
    plain: Any = timm.create_model("vit_tiny_patch16_224", img_size=SIDE, num_classes=10).eval()
    images, labels = torch.randn(IMAGES, 3, SIDE, SIDE), torch.arange(IMAGES) % 10
    model, precision = copy.deepcopy(plain).to(device), pick_precision("auto", device)
    ours, theirs = (model, images.to(device), labels.to(device)), (plain, images, labels)

    features = torch.no_grad()(lambda: plain.forward_features(images)[:, 0].numpy())
    yield compared("Features", partial(_extracted, *ours[:2], POOLED, "final"), features, 1e-3)

    def training() -> np.ndarray:
        with tuned(model, precision):
            return _gradient(*ours, precision)

    allowed = 1e-2 if precision == "fp32" else 0.1
    yield compared(
        f"A training step in {precision}", training, partial(_gradient, *theirs, "fp32"), allowed
    )
    if device == torch.device("cpu"):  # the rest would compare the same code with itself
        return
    for name, kind in (("Token", "token_spectrum"), ("Attention", PER_IMAGE + "attention_entropy")):
        here, there = (partial(_extracted, *each[:2], kind, "block_06") for each in (ours, theirs))
        yield compared(f"{name} statistics", here, there, 1e-3)
    here, there = (partial(_hessian_product, each, images, labels) for each in (model, plain))
    yield compared("A Hessian product", here, there, 1e-2)
    with TemporaryDirectory() as work:
        with redirect_stderr(io.StringIO()):
            bundled = prepare(DataParams().listing(), DataParams(), Path(work, "images"))
        here, there = (partial(_trained, bundled, where) for where in (device, torch.device("cpu")))
        yield compared("The training loop", here, there, allowed)
        if device.type == "cuda":
            yield compared("The same as a CUDA graph", partial(here, True), there, allowed)


def time_job[T](job: Callable[[], T]) -> tuple[T, float]:
    """The second run's time. Its result is on the host, so the device has finished."""
    job()
    start = time.perf_counter()
    return job(), time.perf_counter() - start


def _extracted(model: Any, images: torch.Tensor, kind: str, layer: str) -> np.ndarray:
    params = ExtractParams(tokens=kind.startswith("token"), attention="attention" in kind)
    return Extractor(adapt(model), params).extract([images])[Key(kind, layer)]


def _gradient(model: Any, images: torch.Tensor, labels: torch.Tensor, precision: str) -> np.ndarray:
    with autocast(images.device, precision):
        loss = cross_entropy(model(images), labels)
    scale = 1024 if precision == "fp16" else 1  # as in training, or small gradients would vanish
    parts = torch.autograd.grad(loss * scale, list(model.parameters()))
    return torch.cat([part.flatten() for part in parts]).cpu().numpy() / scale


def _trained(images: Images, device: torch.device, cuda_graph: bool = False) -> np.ndarray:
    """How the loss falls in the first steps, with crops and the optimiser."""
    recipe = TrainParams(drop_path=0, warmup_epochs=0, lr=5e-4)
    spec = resolve(ModelParams(), len(images.manifest.classes))
    torch.manual_seed(0)
    trainer = Trainer(build(spec), spec, images, recipe, device, cuda_graph=cuda_graph)
    with trainer.tuned():
        losses = torch.stack(list(islice(trainer.epoch(0), STEPS))).cpu().numpy()
    return np.asarray(losses[0] - losses)


def _hessian_product(model: Any, images: torch.Tensor, labels: torch.Tensor) -> np.ndarray:
    loss = Loss(adapt(model), images[:8], labels[:8])
    with loss.running():
        hessian = Hessian(loss)
        vector = torch.randn(hessian.size, generator=torch.Generator().manual_seed(0))
        return hessian.times([vector.to(loss.device)])[0].cpu().numpy()
