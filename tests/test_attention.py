"""Attention and token statistics: known answers, and the models' own maps."""

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from pytest import approx  # noqa: PT013
from scipy.spatial.distance import cdist, jensenshannon
from scipy.stats import entropy
from support import extracted, values
from torchvision import models as tv

import tgo
from tgo.extract.attention import map_statistics

GRID = np.indices((4, 4)).reshape(2, -1).T / 4
DISTANCES = cdist(GRID, GRID)
X, Y = torch.randn(12, 3, 32, 32, generator=torch.Generator().manual_seed(0)), torch.arange(12) % 3
VIT = {"img_size": 32, "patch_size": 8, "depth": 3, "embed_dim": 24, "num_heads": 3}
HF_VIT = {
    "image_size": 32,
    "patch_size": 8,
    "num_hidden_layers": 3,
    "hidden_size": 24,
    "num_attention_heads": 3,
}


def sharpened(model):
    """Fresh weights attend almost uniformly, which would hide a mistake."""
    torch.manual_seed(0)
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    return model.eval()


def statistics(*heads):
    found = map_statistics(torch.stack(heads)[None], (0, 1), (4, 4))
    return {name.removeprefix("attention_"): own[0].tolist() for name, own in found.items()}


def test_known_maps():
    identity, uniform = torch.eye(18), torch.full((18, 18), 1 / 18)
    sink = 0.1 * identity.roll(1, 1) + 0.9 * identity[0]
    found = statistics(identity, uniform)
    assert found["distance"] == approx([0, DISTANCES.mean()], abs=1e-6)
    assert found["entropy"] == approx([0, 1], abs=1e-6)
    assert found["to_prefix"] == approx([0, 2 / 18], abs=1e-6)
    assert statistics(sink)["distance"][0] > 0.3  # a sink does not make a head look local
    assert statistics(uniform, uniform)["head_diversity"] == approx([0], abs=1e-6)
    assert statistics(identity, identity.roll(1, 1))["head_diversity"] == approx([1], abs=1e-6)


def timms_maps(model):
    maps = []
    for block in model.blocks:
        block.attn.fused_attn = False
        block.attn.attn_drop.register_forward_hook(lambda *call: maps.append(call[2]))
    model(X)
    return maps


def transformers_maps(model):
    model.set_attn_implementation("eager")
    return model(X, output_attentions=True).attentions


def torchvisions_maps(model):
    given = []
    for block in model.encoder.layers:
        block.ln_1.register_forward_hook(lambda *call: given.append(call[2]))
    model(X)
    pairs = zip(model.encoder.layers, given, strict=True)
    return [block.self_attention(x, x, x, average_attn_weights=False)[1] for block, x in pairs]


MODELS = {
    "timm": (lambda: timm.create_model("vit_tiny_patch16_224", **VIT), 1, timms_maps),
    "registers": (
        lambda: timm.create_model("vit_tiny_patch16_224", reg_tokens=4, **VIT),
        5,
        timms_maps,
    ),
    "no class token": (
        lambda: timm.create_model("vit_base_patch16_siglip_224", **VIT),
        0,
        timms_maps,
    ),
    "position bias": (lambda: timm.create_model("beit_base_patch16_224", **VIT), 1, timms_maps),
    "rotation": (lambda: timm.create_model("eva02_tiny_patch14_224", **VIT), 1, timms_maps),
    "transformers": (lambda: hf.ViTModel(hf.ViTConfig(**HF_VIT)), 1, transformers_maps),
    "dinov2": (
        lambda: hf.Dinov2WithRegistersModel(hf.Dinov2WithRegistersConfig(**HF_VIT)),
        5,
        transformers_maps,
    ),
    "torchvision": (lambda: tv.VisionTransformer(32, 8, 3, 3, 24, 24), 1, torchvisions_maps),
}


@pytest.mark.parametrize("kind", MODELS)
@torch.no_grad()
def test_the_statistics_are_those_of_the_models_own_maps_fused_or_not(kind):
    build, prefix, maps_of = MODELS[kind]
    model = sharpened(build())
    fused = tgo.observe_model(model, [(X, Y)])
    maps = maps_of(model)[1].double().numpy()
    among = maps[:, :, prefix:, prefix:]
    by_head = ((among * DISTANCES).sum(-1) / among.sum(-1)).mean((0, 2))
    pairs = [
        jensenshannon(maps[:, a], maps[:, b], 2, axis=-1) ** 2 for a, b in ((0, 1), (0, 2), (1, 2))
    ]
    expected = {
        "attention_distance": by_head.mean(),
        "attention_entropy": entropy(maps, axis=-1).mean() / np.log(16 + prefix),
        "attention_to_prefix": maps[:, :, prefix:, :prefix].sum(-1).mean() if prefix else np.nan,
        "head_diversity": np.mean(pairs),
    }
    for seen in (fused, tgo.observe_model(model, [(X, Y)])):
        assert values(seen, "block_02")[list(expected)].to_dict() == approx(
            expected, abs=1e-4, nan_ok=True
        )
    assert fused.matrix("attention_distance", "block_02")[0].to_numpy() == approx(by_head, abs=1e-4)


@torch.no_grad()
def test_tokens_steps_gains_and_rollout_follow_their_definitions():
    model = sharpened(timm.create_model("vit_tiny_patch16_224", **VIT))
    seen, rolled = tgo.observe_model(model, [(X, Y)]), extracted(model, X, kind="rollout")["model"]
    streams = [model._pos_embed(model.patch_embed(X))]
    for block in model.blocks:
        streams.append(block(streams[-1]))
    last = model.blocks[2]
    inside = streams[2] + last.attn(last.norm1(streams[2]))
    patches = streams[3][:, 1:].numpy()
    lengths = np.linalg.norm(patches, axis=2)
    steps = [(streams[n + 1] - streams[n])[:, 0] for n in (1, 2)]
    before, middle, after = (
        values(tgo.observe(s[:, 0], Y)).fisher_ratio_corrected
        for s in (streams[2], inside, streams[3])
    )
    expected = {
        "token_similarity": np.mean(
            [1 - cdist(p, p, "cosine")[~np.eye(16, dtype=bool)] for p in patches]
        ),
        "token_norm_ratio": np.mean(lengths.max(1) / np.median(lengths, 1)),
        "update_size": (steps[1].norm(dim=1) / streams[2][:, 0].norm(dim=1)).mean().item(),
        "update_turn": torch.cosine_similarity(*steps).arccos().rad2deg().mean().item(),
        "attention_gain": middle - before,
        "mlp_gain": after - middle,
    }
    assert values(seen, "block_03")[list(expected)].to_dict() == approx(
        expected, abs=1e-4, rel=1e-4
    )

    product = torch.eye(17)
    for maps in timms_maps(model):
        product = (torch.eye(17) + maps[0].mean(0)) / 2 @ product
    assert rolled[0] == approx(product[0, 1:].reshape(4, 4).numpy(), abs=1e-5)


@pytest.mark.parametrize(("independent", "angle"), [(False, 0), (True, 90)])
def test_a_line_does_not_turn_and_independent_steps_turn_at_right_angles(independent, angle):
    steps = np.random.default_rng(0).standard_normal((3 if independent else 1, 120, 400)) * np.ones(
        (3, 1, 1)
    )
    layers = {f"block_0{n + 1}": rows for n, rows in enumerate(steps.cumsum(0))}
    assert values(tgo.observe(layers, metrics=["update_turn"])).item() == approx(angle, abs=1)


def test_a_model_without_attention_gets_null_with_the_reason():
    table = tgo.observe_model(
        timm.create_model("test_resnet"), [(X, Y)], metrics=["attention_entropy"]
    ).table
    assert table.value.isna().all()
    assert table.note.str.contains("no attention").all()
