"""Schedules, augmentation and the model's shortcut."""

import copy

import numpy as np
import pytest
import timm
import torch
from support import ROOT, image_folder

from tgo.formats.images import Images
from tgo.models.cpu import tuned_for_cpu
from tgo.models.params import ModelParams
from tgo.models.shortcut import unused_tokens_skipped
from tgo.models.spec import build, resolve
from tgo.prepare.params import DataParams
from tgo.prepare.stage import prepare
from tgo.train.augment import crop, draw_crops
from tgo.train.batches import BatchLoader
from tgo.train.params import TrainParams
from tgo.train.schedule import checkpoint_steps, learning_rate
from tgo.train.trainer import Trainer, with_global_batch_norm


@pytest.mark.parametrize(
    ("schedule", "steps"),
    [(4, [0, 400, 800, 1000]), ([1, 3], [0, 100, 300, 1000]), ("log:4", [0, 1, 10, 100, 1000])],
)
def test_checkpoint_schedules(schedule, steps):
    assert sorted(checkpoint_steps(TrainParams(epochs=10, checkpoints=schedule), 100)) == steps


def test_the_learning_rate_warms_up_and_then_follows_torchs_cosine():
    params = TrainParams(epochs=5, warmup_epochs=1, lr=0.1, min_lr=0.001)
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 16, 0.001)
    expected = [0.025, 0.05, 0.075, 0.1]
    for _ in range(16):
        expected += cosine.get_last_lr()
        optimizer.step()
        cosine.step()
    assert [learning_rate(params, step, 4) for step in range(20)] == pytest.approx(expected)


def test_a_cosine_that_moves_once_per_epoch_follows_torchs():
    params = TrainParams(epochs=5, warmup_epochs=0, lr=0.1, min_lr=0.001, lr_moves="epoch")
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 5, 0.001)
    expected = []
    for _ in range(5):
        expected += cosine.get_last_lr() * 4
        optimizer.step()
        cosine.step()
    assert [learning_rate(params, step, 4) for step in range(20)] == pytest.approx(expected)


@pytest.mark.parametrize(("decay", "gain"), [("matrices", 1), ("all", 0.9)])
def test_norm_gains_decay_only_if_asked(decay, gain):
    spec = resolve(ModelParams(depth=1), 3)
    params = TrainParams(lr=0.1, weight_decay=1.0, decay=decay)
    images = Images.open(ROOT / "tests/samples/v1/prepared")
    trainer = Trainer(model := build(spec), spec, images, params, torch.device("cpu"))
    head = model.head.weight.detach().clone()
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    trainer.optimizer.step()
    torch.testing.assert_close(model.norm.weight.detach(), torch.full((64,), float(gain)))
    torch.testing.assert_close(model.head.weight.detach(), 0.9 * head)


def test_crops_stay_inside_the_image_and_flips_mirror_it():
    maps = draw_crops(np.geomspace(0.2, 5, 500), 0.5, True, np.random.default_rng(0))
    extents = maps[:, :, :2].diagonal(dim1=1, dim2=2).abs()
    assert (extents + maps[:, :, 2].abs()).max() <= 1 + 1e-6
    assert 0.5 <= extents.prod(1)[200:300].min() < 0.55
    shapes = extents[:, 0] / extents[:, 1] * torch.tensor(np.geomspace(0.2, 5, 500))
    assert shapes.log().abs().max() <= np.log(4 / 3) + 1e-5

    pixels = torch.randint(256, (20, 3, 8, 8), dtype=torch.uint8)
    maps = draw_crops(np.ones(20), 1.0, True, np.random.default_rng(0))
    flipped = maps[:, 0, 0] < 0
    assert 0 < flipped.sum() < 20
    expected = torch.where(flipped[:, None, None, None], pixels.flip(3), pixels).float()
    torch.testing.assert_close(crop(pixels, maps, 8), expected)


@pytest.mark.parametrize("is_resident", [False, True])
@pytest.mark.parametrize("image_size", [7, 56])
def test_packed_crops_equal_pillows(tmp_path, is_resident, image_size, monkeypatch):
    monkeypatch.setattr("tgo.train.batches.is_resident_size", lambda *_: is_resident)
    monkeypatch.setattr("tgo.train.batches.UPLOAD_CHUNK_BYTES", 1000)
    monkeypatch.setattr("tgo.train.batches.MAX_WINDOW_PIXELS", 20_000)
    for index, size in enumerate([(90, 40), (20, 130), (9, 11)]):
        image_folder(tmp_path / "source", 3, 10 * index, size)
    params, rng = DataParams(source=str(tmp_path / "source")), np.random.default_rng(0)
    images = prepare(params.listing(), params, tmp_path / "prepared")
    rows = rng.choice(images.train, (4, 8))
    heights, widths, _ = images.shapes[rows.ravel()].T
    maps = draw_crops(widths / heights, 0.3, True, rng).unflatten(0, rows.shape)
    loader = BatchLoader(
        images, resolve(ModelParams(image_size=image_size), 3), torch.device("cpu")
    )
    actual = torch.cat([*loader._iter_packed_crops(rows, maps)])
    expected = torch.cat([*loader.iter_batches(rows, maps)])
    # Pillow rounds to uint8 after each of its two passes.
    torch.testing.assert_close(actual, expected.float(), atol=1.01, rtol=0)


@pytest.mark.parametrize("extras", [{}, {"reg_tokens": 2, "qk_norm": True, "init_values": 0.5}])
def test_the_shortcuts_keep_logits_and_gradients(extras, monkeypatch):
    monkeypatch.setattr("tgo.models.cpu.FEWEST_FOR_ONEDNN", 0)
    shape = {"img_size": 32, "depth": 2, "embed_dim": 24, "drop_path_rate": 0.3}
    full = timm.create_model("vit_tiny_patch16_224", **shape, **extras)
    inputs = torch.randn(6, 3, 32, 32)

    def outcome():
        torch.manual_seed(0)
        logits = full(inputs)
        return [logits, *torch.autograd.grad(logits.square().mean(), full.parameters())]

    with unused_tokens_skipped(full), tuned_for_cpu(full, "fp32"):
        short = outcome()
        assert full.forward_features(inputs).shape[1] == 1
    assert not any("forward" in vars(module) for module in full.modules())
    torch.testing.assert_close(short, outcome())


def test_batch_norm_over_several_gpus_keeps_timms_fused_activations():
    model, inputs = timm.create_model("efficientnet_b0"), torch.randn(4, 3, 32, 32)
    converted = with_global_batch_norm(copy.deepcopy(model), torch.device("cuda"), processes=2)
    assert sum(isinstance(m, torch.nn.SyncBatchNorm) for m in converted.modules()) == 49
    torch.testing.assert_close(converted(inputs), model(inputs))


def test_pretrained_weights_get_a_gentler_learning_rate_unless_one_is_given():
    assert [TrainParams().for_model(pretrained).lr for pretrained in (False, True)] == [2e-3, 1e-4]
    assert TrainParams(lr=0.01).for_model(pretrained=True).lr == 0.01


def test_the_model_has_the_shape_that_the_parameters_give():
    model = build(resolve(ModelParams(depth=3, width=24, heads=3, patch=4, image_size=12), 5))
    assert (len(model.blocks), model.embed_dim, model.blocks[0].attn.num_heads) == (3, 24, 3)
    assert (model.patch_embed.num_patches, model.num_classes) == (9, 5)
