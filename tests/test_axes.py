"""Layers of models that no adapter knows."""

import pytest
import timm
import torch
from pytest import approx  # noqa: PT013
from support import extracted
from torch import nn

import tgo

X = torch.randn(8, 8, 8, 8, generator=torch.Generator().manual_seed(0))  # all four sizes alike


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Tokens(nn.Module):
    """Sixteen patches of width 17, with learned tokens before or after them."""

    def __init__(self, learned=1, last=False, batch_first=True):
        super().__init__()
        self.patches, self.last, self.batch_first = nn.Conv2d(8, 17, 2, 2), last, batch_first
        self.summary = nn.Parameter(torch.zeros(learned, 17))
        self.block = nn.TransformerEncoderLayer(17, 1, 17, batch_first=batch_first)

    def forward(self, x):
        parts = [self.summary.expand(len(x), -1, -1), self.patches(x).flatten(2).mT]
        tokens = torch.cat(parts[::-1] if self.last else parts, 1)
        if self.batch_first:
            return self.block(tokens)
        return self.block(tokens.transpose(0, 1)).transpose(0, 1)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.mark.parametrize(
    ("layers", "space"),
    [
        (lambda: [nn.Conv2d(8, 8, 1), nn.ReLU()], (2, 3)),
        (lambda: [nn.Conv2d(8, 8, 1), Apply(lambda x: x.permute(0, 2, 3, 1))], (1, 2)),
        (lambda: [nn.Linear(8, 8), nn.GELU()], (1, 2)),
        (lambda: [nn.Flatten(2), nn.Conv1d(8, 64, 1), nn.ReLU()], 2),
        (lambda: [Apply(lambda x: x[:, :, None]), nn.Conv3d(8, 8, 1)], (2, 3, 4)),
        (lambda: [nn.Conv2d(8, 8, 1), nn.Softmax(1)], (2, 3)),  # found by varying the size
        (lambda: [nn.Conv2d(8, 8, 1), nn.AdaptiveAvgPool2d(8)], (2, 3)),
    ],
)
def test_channels_are_found_where_all_sizes_are_alike(layers, space):
    model = nn.Sequential(*layers())
    name = str(len(model) - 1)
    assert extracted(model, X, [name])[name] == approx(model(X).mean(space).numpy(), abs=1e-5)


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize(("last", "place"), [(False, 0), (True, 16)])
def test_a_class_token_is_found_under_any_name_and_at_either_end(last, place, batch_first):
    model, x = Tokens(1, last, batch_first).eval(), torch.randn(17, 8, 8, 8)
    tokens = model(x)
    assert extracted(model, x, ["block"])["block"] == approx(tokens[:, place].numpy(), abs=1e-5)
    patches = (tokens.sum(1) - tokens[:, place]) / 16
    found = extracted(model, x, ["block"], pooling="mean")["block"]
    assert found == approx(patches.numpy(), abs=1e-5)


def test_several_unnamed_tokens_need_a_choice():
    model = Tokens(learned=3).eval()
    with pytest.raises(tgo.TgoError, match=r'adds 3 of its own to 16 patches.*pooling="cls"'):
        extracted(model, X, ["block"])
    for pooling, expected in (("cls", model(X)[:, 0]), ("mean", model(X)[:, 3:].mean(1))):
        found = extracted(model, X, ["block"], pooling=pooling)["block"]
        assert found == approx(expected.numpy(), abs=1e-5)


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_attention_map_is_refused(dynamic):
    options = {"img_size": 32, "depth": 2, "embed_dim": 24, "dynamic_img_size": dynamic}
    model = timm.create_model("vit_tiny_patch16_224", **options)
    model.blocks[1].attn.fused_attn = False
    with pytest.raises(tgo.TgoError, match="An attention map has none"):
        extracted(model, torch.randn(4, 3, 32, 32), ["blocks.1.attn.attn_drop"])


def test_axes_that_no_experiment_finds_can_be_given():
    model = nn.Sequential(nn.Flatten(), nn.Linear(512, 64), nn.Softmax(1), nn.Unflatten(1, (8, 8)))
    with pytest.raises(tgo.TgoError, match=r"axes=\{'3'"):
        extracted(model, X, ["3"])
    found = extracted(model, X, ["3"], axes={"3": "NCL"})["3"]
    assert found == approx(model(X).mean(2).numpy(), abs=1e-6)
    with pytest.raises(tgo.TgoError, match="N at position 0"):
        extracted(model, X, ["3"], axes="LNC")


def test_a_layer_without_an_axis_of_images_is_refused():
    model = nn.Sequential(nn.Flatten(0, 1))
    with pytest.raises(tgo.TgoError, match="no axis of it is the images"):
        extracted(model, X, ["0"])


def test_a_module_that_runs_twice_at_two_widths_is_refused():
    relu = nn.ReLU()
    model = nn.Sequential(nn.Conv2d(8, 4, 1), relu, nn.Conv2d(4, 6, 1), relu)
    with pytest.raises(tgo.TgoError, match="Layer 1 ran 2 times"):
        extracted(model, X, ["1"])


@pytest.mark.parametrize("wrap", ["compiled", "compiled in place", "parallel", "both", "ddp"])
def test_wrapped_models_give_the_plain_models_layers(wrap, tmp_path):
    model, x = timm.create_model("test_resnet").eval(), torch.randn(6, 3, 32, 32)
    expected, named = extracted(model, x), extracted(model, x, ["layer2"])["layer2"]
    if wrap == "ddp":
        torch.distributed.init_process_group("gloo", f"file://{tmp_path}/x", world_size=1, rank=0)
        wrapped = nn.parallel.DistributedDataParallel(model)
        torch.distributed.destroy_process_group()
    else:
        wrapped = nn.DataParallel(model) if wrap in ("parallel", "both") else model
        if wrap == "compiled in place":
            model.layer2.compile(backend="eager")
        elif wrap != "parallel":
            wrapped = torch.compile(wrapped, backend="eager")
        wrapped(x)
    found = extracted(wrapped, x)
    assert list(found) == list(expected)
    assert all((found[layer] == expected[layer]).all() for layer in found)
    full_name = next(name for name, m in wrapped.named_modules() if m is model.layer2)
    for name in ("layer2", full_name):
        assert (extracted(wrapped, x, [name])[name] == named).all()
