"""Training and extraction by tgo and by plain PyTorch. Each returns what is timed."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from timer import as_in_a_stage
from torchvision import datasets, transforms

from tgo.adapters.adapter import adapt
from tgo.extract.extractor import Extractor
from tgo.extract.image_sets import ImageSet, extract_series
from tgo.extract.params import ExtractParams
from tgo.formats.features import FOLDER, FeaturesManifest
from tgo.formats.manifest import HELD_OUT, Time
from tgo.formats.store import Store
from tgo.models.device import autocast, pick_device, tuned, whole_float32
from tgo.models.inputs import prepared_inputs
from tgo.models.params import ModelParams
from tgo.models.spec import build, resolve
from tgo.params import read_params
from tgo.prepare.params import DataParams
from tgo.prepare.stage import prepare
from tgo.project.presets import PRESETS
from tgo.sources.listing import list_source
from tgo.train.params import TrainParams
from tgo.train.trainer import Trainer

SCRATCH = tempfile.TemporaryDirectory()
WORK = Path(SCRATCH.name)
DEVICE = pick_device("auto")
PHOTOS = 4096 if DEVICE.type == "cuda" else 128


def setting(preset):
    """The prepared copy of an image folder, and the preset's model and recipe."""
    images = prepare_images(preset)
    chosen = read_params(PRESETS)[preset]
    spec = resolve(ModelParams(**chosen.get("model", {})), len(images.manifest.classes))
    torch.manual_seed(0)
    recipe = chosen.get("train", {}) | {"warmup_epochs": 0.0, "lr": 1e-4, "min_lr": 1e-4}
    return images, spec, recipe


@cache
def prepare_images(preset):
    if preset == "paper":
        with ThreadPoolExecutor() as executor:
            list(executor.map(_save_photo, range(2 * PHOTOS)))
    else:
        for index, entry in enumerate(list_source("builtin/fashion-mnist-sample").entries):
            label = entry.label.replace("/", " ")
            _save(
                Image.fromarray(entry.image), WORK / preset / entry.split / label / f"{index}.png"
            )
    data = DataParams(source=str(WORK / preset), sample=PHOTOS)
    return prepare(data.listing(), data, WORK / f"{preset}-prepared")


def _save_photo(index):
    """Save noise of ImageNet's usual size, which is about as costly to decode."""
    coarse = np.random.default_rng(index).integers(0, 256, (94, 125, 3), np.uint8)
    directory = WORK / "paper" / ("val" if index % 2 else "train") / str(index // 2 % 8)
    _save(Image.fromarray(coarse).resize((500, 375)), directory / f"{index}.jpg")


def _save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=90)


@cache
def decode_held_out_images():
    images, spec, _ = setting("paper")
    return prepared_inputs(images, images.sample, spec, WORK)


def extraction(tokens, attention=False, checkpoint_count=1):
    images, spec, _ = setting("paper")
    rows, params = images.sample, ExtractParams(tokens=tokens, attention=attention)
    extractor = Extractor(adapt(build(spec).to(DEVICE)), params)
    inputs = decode_held_out_images()
    sets = {HELD_OUT: ImageSet(inputs, images.ids[rows], images.labels_of(rows))}
    times = [Time(epoch=index, step=index) for index in range(checkpoint_count)]
    labellings = images.manifest.labellings
    manifest = FeaturesManifest(places={}, labellings=labellings, checkpoints=times)

    as_in_a_stage()

    def run():
        work = Path(tempfile.mkdtemp(dir=WORK))
        extract_series(extractor, sets, manifest, lambda index: None, work, {})
        return Store(work / FOLDER).pooled(HELD_OUT, "final", 0)[:, 0]

    return run


def bare_forward(with_tuning=False):
    _, spec, _ = setting("paper")
    model = build(spec).to(DEVICE).eval()
    model.reset_classifier(0)
    batches = list(decode_held_out_images().batches(DEVICE))

    if with_tuning:
        as_in_a_stage()

    @torch.no_grad()
    def run():
        with whole_float32(), tuned(model, "fp32") if with_tuning else nullcontext():
            return torch.cat([model(batch) for batch in batches]).cpu().numpy()[:, 0]

    return run


def training(preset, precision, compiled=False, cuda_graph=False):
    images, spec, recipe = setting(preset)
    params = TrainParams(**recipe, precision=precision, compile=compiled)
    model = build(spec, drop_path=params.drop_path)
    trainer = Trainer(model, spec, images, params, DEVICE, cuda_graph=cuda_graph)

    as_in_a_stage()

    def run():
        with trainer.tuned():
            return [torch.stack(list(trainer.epoch(0))).mean().item()]

    if compiled:
        run()
    return run


def plain_training(preset, precision, workers, compile_mode=None):
    _, spec, recipe = setting(preset)
    params = TrainParams(**recipe)
    augment = [
        transforms.RandomResizedCrop(spec.image_size, (params.min_crop, 1)),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(spec.mean, spec.std),
    ]
    folder = datasets.ImageFolder(WORK / preset / "train", transforms.Compose(augment))
    loader = torch.utils.data.DataLoader(
        folder,
        params.batch_size,
        shuffle=True,
        num_workers=workers,
        drop_last=True,
        pin_memory=DEVICE.type == "cuda",
        persistent_workers=workers > 0,
    )
    model = timm.create_model(spec.name, drop_path_rate=params.drop_path, **spec.options).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), params.lr, weight_decay=params.weight_decay)
    forward = torch.compile(model, mode=compile_mode) if compile_mode else model

    def run():
        losses = []
        for inputs, labels in loader:
            with autocast(DEVICE, precision):
                logits = forward(inputs.to(DEVICE, non_blocking=True))
                loss = torch.nn.functional.cross_entropy(
                    logits, labels.to(DEVICE, non_blocking=True), label_smoothing=0.1
                )
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), params.clip)
            optimizer.step()
            losses.append(loss.detach())
        return [torch.stack(losses).mean().item()]

    return run
