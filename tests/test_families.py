"""Each family's default layers, against features that are pooled by hand."""

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from pytest import approx  # noqa: PT013
from support import extracted
from torchvision import models as tv

# Where it can be arranged, a batch has as many images as there are tokens and channels.
VIT = {"img_size": 32, "patch_size": 8, "depth": 2, "embed_dim": 17, "num_heads": 1}
HF_VIT = {
    "image_size": 32,
    "patch_size": 8,
    "num_hidden_layers": 2,
    "hidden_size": 17,
    "num_attention_heads": 1,
    "intermediate_size": 17,
}


def images(count, side):
    return torch.randn(count, 3, side, side, generator=torch.Generator().manual_seed(0))


def outputs(modules, run):
    """What each module returns while `run` runs."""
    seen = {}
    hooks = [m.register_forward_hook(lambda m, _, out: seen.update({m: out})) for m in modules]
    run()
    for hook in hooks:
        hook.remove()
    return [seen[m][0] if isinstance(seen[m], tuple) else seen[m] for m in modules]


def check(model, inputs, expected, **options):
    assert_same(extracted(model, inputs, **options), expected)


def assert_same(found, expected):
    assert list(found) == list(expected)
    for layer, rows in expected.items():
        assert found[layer] == approx(rows.numpy(), rel=1e-4, abs=2e-5 * float(rows.abs().max())), (
            layer
        )


def numbered(role, rows):
    return {f"{role}_{number:02d}": each for number, each in enumerate(rows, 1)}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.mark.parametrize("pooling", ["auto", "mean"])
@pytest.mark.parametrize(
    ("name", "options", "prefix", "has_cls"),
    [
        ("vit_tiny_patch16_224", {}, 1, True),
        ("vit_tiny_patch16_224", {"reg_tokens": 4, "dynamic_img_size": True}, 5, True),
        (
            "vit_tiny_patch16_224",
            {"reg_tokens": 1, "class_token": False, "global_pool": "avg"},
            1,
            False,
        ),
        ("deit_tiny_distilled_patch16_224", {}, 2, True),
        ("vit_base_patch16_siglip_224", {}, 0, False),
        ("beit_base_patch16_224", {}, 1, True),
        ("cait_xxs24_224", {}, 0, False),  # its class token joins after the blocks
    ],
)
def test_timms_vits(name, options, prefix, has_cls, pooling):
    model = timm.create_model(name, num_classes=0, **VIT, **options).eval()
    x = images(17, 32)
    blocks = outputs(model.blocks, lambda: model(x))
    cls = has_cls and pooling == "auto"
    expected = {"patch_embed": model.patch_embed.proj(x).mean((2, 3))}
    expected |= numbered("block", [t[:, 0] if cls else t[:, prefix:].mean(1) for t in blocks])
    check(model, x, expected | {"final": model(x)}, pooling=pooling)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("resnet10t", {}),
        ("test_efficientnet", {}),
        ("convnext_atto", {"dims": (16, 8, 4, 8)}),
        (
            "swin_tiny_patch4_window7_224",
            {"img_size": 64, "embed_dim": 16, "depths": (1,) * 4, "num_heads": (1,) * 4},
        ),
        ("mambaout_femto", {"dims": (16, 8, 8, 8), "depths": (1,) * 4}),
    ],
)
def test_timms_stages(name, options):
    model, x = timm.create_model(name, num_classes=0, **options).eval(), images(16, 64)
    maps = model.forward_intermediates(x, intermediates_only=True)
    check(model, x, numbered("stage", [m.mean((2, 3)) for m in maps]) | {"final": model(x)})


def test_timms_mixer_whose_tokens_are_as_many_as_its_channels():
    options = {"img_size": 32, "patch_size": 8, "num_blocks": 2, "embed_dim": 16}
    model, x = timm.models.MlpMixer(num_classes=0, **options).eval(), images(16, 32)
    blocks = outputs(model.blocks, lambda: model(x))
    check(model, x, numbered("stage", [t.mean(1) for t in blocks]) | {"final": model(x)})


def test_a_model_whose_stages_cannot_be_tapped_still_gives_final():
    model = timm.create_model("twins_svt_small", depths=(1,) * 4).eval()
    assert "final" in extracted(model, images(2, 224))


def test_torchvisions_vit():
    model, x = tv.VisionTransformer(32, 8, 2, 1, 17, 17).eval(), images(17, 32)
    *blocks, last = outputs([*model.encoder.layers, model.encoder], lambda: model(x))
    expected = {"patch_embed": model.conv_proj(x).mean((2, 3))}
    check(model, x, expected | numbered("block", [t[:, 0] for t in blocks]) | {"final": last[:, 0]})


def test_torchvisions_swin():
    model, x = tv.SwinTransformer([4, 4], 8, [1, 1], [1, 1], [4, 4]).eval(), images(8, 32)
    stages = [model.features[:end](x) for end in (2, 4)]
    expected = numbered("stage", [stage.mean((1, 2)) for stage in stages])
    check(model, x, expected | {"final": model.norm(stages[-1]).mean((1, 2))})


@pytest.mark.parametrize(
    ("build", "stages", "head"),
    [
        (tv.resnet18, ["relu", "layer1", "layer2", "layer3", "layer4"], "fc"),
        (tv.mobilenet_v3_small, [f"features.{n}" for n in (0, 1, 3, 8, 12)], "classifier.3"),
        (tv.regnet_x_400mf, ["stem", *(f"trunk_output.block{n}" for n in range(1, 5))], "fc"),
    ],
)
def test_torchvisions_cnns(build, stages, head):
    model, x = build().eval(), images(4, 64)
    maps = outputs([model.get_submodule(name) for name in stages], lambda: model(x))
    found = extracted(model, x)
    model.set_submodule(head, torch.nn.Identity())
    expected = numbered("stage", [m.mean((2, 3)) for m in maps]) | {"final": model(x)}
    assert_same(found, expected)


@pytest.mark.parametrize(
    ("kind", "config", "final"),
    [
        (hf.ViTModel, hf.ViTConfig, lambda out: out.last_hidden_state[:, 0]),
        (hf.Dinov2WithRegistersModel, hf.Dinov2WithRegistersConfig, lambda out: out.pooler_output),
        (hf.CLIPVisionModel, hf.CLIPVisionConfig, lambda out: out.pooler_output),
        (hf.SiglipVisionModel, hf.SiglipVisionConfig, lambda out: out.pooler_output),
        (hf.ViTMAEModel, hf.ViTMAEConfig, lambda out: out.last_hidden_state[:, 0]),
    ],
)
def test_transformers_vits(kind, config, final):
    width = {"hidden_size": 16} if kind is hf.ViTMAEModel else {}
    model, x = kind(config(**HF_VIT | width)).eval(), images(17, 32)
    found = extracted(model, x)
    assert getattr(model.config, "mask_ratio", 0.75) == 0.75
    model.config.mask_ratio = 0.0
    out = model(x, output_hidden_states=True)
    pool = (lambda t: t.mean(1)) if kind is hf.SiglipVisionModel else (lambda t: t[:, 0])
    patches = next(m for m in model.modules() if isinstance(m, torch.nn.Conv2d))(x)
    expected = {"patch_embed": patches.mean((2, 3))}
    expected |= numbered("block", map(pool, out.hidden_states[1:])) | {"final": final(out)}
    assert_same(found, expected)


@pytest.mark.parametrize(
    ("kind", "config", "space"),
    [
        (
            hf.ResNetForImageClassification,
            hf.ResNetConfig(hidden_sizes=[8, 16], depths=[1, 1]),
            (2, 3),
        ),
        (
            hf.ConvNextForImageClassification,
            hf.ConvNextConfig(hidden_sizes=[8, 16], depths=[1, 1], num_stages=2),
            (2, 3),
        ),
        (
            hf.SwinForImageClassification,
            hf.SwinConfig(
                image_size=32, embed_dim=8, depths=[1, 1], num_heads=[1, 1], window_size=4
            ),
            1,
        ),
    ],
)
def test_transformers_stages(kind, config, space):
    model, x = kind(config).eval(), images(8, 32)
    encoder = model.base_model.encoder
    stages = outputs(getattr(encoder, "stages", None) or encoder.layers, lambda: model(x))
    final = model.base_model(x).pooler_output.flatten(1)
    check(model, x, numbered("stage", [s.mean(space) for s in stages]) | {"final": final})


def test_token_statistics_match_stored_tokens_despite_an_offset():
    model, x = timm.create_model("vit_tiny_patch16_224", **VIT), images(20, 32)
    model.patch_embed.proj.bias += 500
    tokens = model.patch_embed(x).double().numpy()
    spectrum = np.linalg.eigvalsh(np.cov(tokens.reshape(-1, 17).T))[::-1]
    assert extracted(model, x, kind="token_spectrum")["patch_embed"] == approx(spectrum, rel=1e-3)
    covariance = np.mean([np.cov(image) for image in tokens], axis=0)
    found = extracted(model, x, kind="token_covariance")["patch_embed"]
    assert found == approx(covariance, abs=1e-4)
