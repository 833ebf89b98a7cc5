"""Gradients and curvature, against dense matrices, curvlinops and closed forms."""

import copy
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from curvlinops import HessianLinearOperator
from pytest import approx  # noqa: PT013
from scipy.sparse.linalg import eigsh
from support import values
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy
from torchvision import models as tv

import tgo
from tgo.adapters.adapter import adapt
from tgo.dynamics import per_image
from tgo.dynamics.gradients import from_gram, gram_matrices
from tgo.dynamics.hessian import Hessian
from tgo.dynamics.loss import Loss
from tgo.dynamics.metrics import METRICS

X, Y = torch.randn(13, 3, 8, 8, generator=torch.Generator().manual_seed(0)), torch.arange(13) % 3
TINY = {
    "img_size": 8,
    "patch_size": 4,
    "depth": 2,
    "embed_dim": 4,
    "num_heads": 2,
    "mlp_ratio": 1,
    "num_classes": 3,
}


def shaken(model):
    torch.manual_seed(0)
    for weight in model.parameters():
        weight.data = 0.3 * torch.randn_like(weight)
    return model.eval()


def vit(**options):
    return shaken(timm.create_model("vit_tiny_patch16_224", **TINY | options))


def logits(model, x):
    return getattr(output := model(x), "logits", output)


def gradients(model, part=None):
    """Images × weights, by a backward pass for each image."""
    weights = list((part or model).parameters())
    losses = (cross_entropy(logits(model, x[None]), y[None]) for x, y in zip(X, Y, strict=True))
    found = (torch.autograd.grad(loss, weights, materialize_grads=True) for loss in losses)
    return (
        torch.stack([nn.utils.parameters_to_vector([g.contiguous() for g in own]) for own in found])
        .double()
        .numpy()
    )


def observed(model, *metrics, layer="model", x=X, y=Y, **dynamics):
    layers = None if hasattr(model, "blocks") else ["0"]
    return values(
        tgo.observe_model(model, [(x, y)], layers, metrics=metrics, dynamics=dynamics), layer
    )


def dense_hessian(model):
    names, shapes = zip(
        *((name, weight.shape) for name, weight in model.named_parameters()), strict=True
    )

    def loss(flat):
        parts = flat.split([shape.numel() for shape in shapes])
        weights = {
            name: part.view(shape) for name, part, shape in zip(names, parts, shapes, strict=True)
        }
        return cross_entropy(torch.func.functional_call(model, weights, X), Y)

    flat = nn.utils.parameters_to_vector(model.parameters()).detach()
    with sdpa_kernel(SDPBackend.MATH):
        return torch.autograd.functional.hessian(loss, flat).double().numpy()


def with_norms_written_out(model):
    """curvlinops differentiates forwards through the backward pass. For a LayerNorm's weight,
    torch 2.14 gets that wrong, as finite differences show."""

    def forward(norm, x):
        x = x - x.mean(-1, keepdim=True)
        return x * (x.square().mean(-1, keepdim=True) + norm.eps).rsqrt() * norm.weight + norm.bias

    model = copy.deepcopy(model)
    for norm in (module for module in model.modules() if isinstance(module, nn.LayerNorm)):
        norm.forward = partial(forward, norm)
    return model


class Odd(nn.Module):
    """A shared layer, tokens before images, and a weight that is reshaped before use."""

    def __init__(self):
        super().__init__()
        self.shared, self.scale = nn.Linear(3, 3), nn.Parameter(torch.ones(3))
        self.mix, self.unused = nn.TransformerEncoderLayer(3, 1, 4), nn.Linear(2, 2)

    def forward(self, x):
        tokens = (x * self.scale.view(3, 1, 1)).flatten(2).permute(2, 0, 1)
        return self.shared(self.shared(self.mix(tokens).mean(0)).relu_())


CLASSIFIERS = {
    "timm": lambda: vit(reg_tokens=2, init_values=0.5),
    "transformers": lambda: shaken(
        hf.ViTForImageClassification(
            hf.ViTConfig(
                image_size=8,
                patch_size=4,
                hidden_size=12,
                num_hidden_layers=2,
                intermediate_size=8,
                num_labels=3,
            )
        )
    ),
    "resnet": lambda: timm.create_model("test_resnet", num_classes=3).eval(),
    "swin": lambda: shaken(tv.SwinTransformer([2, 2], 4, [2], [1], [2, 2], num_classes=3)),
    "odd": lambda: shaken(Odd()),
}


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_the_gram_matrix_is_that_of_one_backward_pass_per_image(kind, monkeypatch):
    model = CLASSIFIERS[kind]()
    monkeypatch.setattr("tgo.models.cpu.FEWEST_FOR_ONEDNN", 0)
    monkeypatch.setattr(per_image, "MEMORY", 13 * sum(w.numel() for w in model.parameters()) // 2)
    loss = Loss(adapt(model), X, Y)
    loss.batch_size = 5
    with loss.running():
        found = gram_matrices(loss, {"model": loss.weights})["model"]
        slow = per_image._trial(loss, Loss.of_images)[1]
    rows = gradients(model)
    assert found == approx(rows @ rows.T, rel=1e-3, abs=1e-5 * found.max())
    assert kind in ("swin", "odd") or slow == []


def test_the_gradient_metrics_follow_their_definitions_by_block():
    model = vit()
    rows = gradients(model, model.blocks[1])
    units, same = rows / np.linalg.norm(rows, axis=1, keepdims=True), (Y[:, None] == Y).numpy()
    others, noise = ~np.eye(13, dtype=bool), np.cov(rows.T).trace()
    ratio = tgo.observe(
        rows, np.zeros(13), metrics=["local_participation_ratio"]
    ).classes.value.item()
    expected = {
        "gradient_snr": (rows @ rows.T)[others].mean() / noise,
        "gradient_within": (units @ units.T)[same & others].mean(),
        "gradient_between": (units @ units.T)[~same].mean(),
        "gradient_participation_ratio": ratio,
    }
    assert observed(model, *expected, layer="block_02").to_dict() == approx(expected, rel=1e-3)


def test_noise_has_no_signal_even_where_a_balanced_draw_has_class_means():
    rng, labels = np.random.default_rng(0), np.arange(40) % 2
    noise = rng.standard_normal((40, 20_000))
    for rows, own in (
        (noise, labels[:39]),
        (noise + np.outer(labels - 0.5, 4 * noise[0, ::-1]), labels),
    ):
        rows = rows[: len(own)]
        assert from_gram("gradient_snr", rows @ rows.T, own).value == approx(0, abs=0.002)


def test_the_fisher_trace_of_a_head_alone():
    model, x = shaken(nn.Sequential(nn.Linear(5, 4))), torch.randn(256, 5)
    expected = ((x.square().sum(1) + 1) * (1 - model(x).softmax(1).square().sum(1))).mean().item()
    assert observed(model, "fisher_trace", x=x, y=torch.arange(256) % 4).item() == approx(
        expected, rel=0.1
    )


def test_a_heads_importance_is_the_slope_of_a_gate():
    model, gates = vit(), torch.ones(13, 1, 2, 1, requires_grad=True)
    seen = tgo.observe_model(model, [(X, Y)], metrics=["head_importance"])
    model.blocks[1].attn.proj.register_forward_pre_hook(
        lambda _, x: (x[0].unflatten(2, (2, 2)) * gates).flatten(2)
    )
    cross_entropy(model(X), Y, reduction="sum").backward()
    assert seen.matrix("head_importance", "block_02")[0].tolist() == approx(
        gates.grad.abs().mean(0).flatten().tolist(), rel=1e-3
    )


def test_curvature_matches_the_dense_hessian():
    model = vit()
    hessian, weights = (
        dense_hessian(model),
        nn.utils.parameters_to_vector(model.parameters()).detach().numpy(),
    )
    eigenvalues, owners = (
        np.linalg.eigvalsh(hessian),
        np.array([n for n, w in model.named_parameters() for _ in range(w.numel())]),
    )
    settings = {"probes": 300, "noise": 0.02}
    seen = tgo.observe_model(
        model,
        [(X, Y)],
        metrics=["hessian_top", "hessian_bottom", "hessian_trace", "sharpness"],
        dynamics=settings,
    )
    table = seen.table.set_index(["layer", "metric"])
    assert table.value["model", "hessian_top"] == approx(eigenvalues[-1], rel=0.01)
    assert table.value["model", "hessian_bottom"] == approx(eigenvalues[0], rel=0.01)
    for key, truth in {
        ("model", "hessian_trace"): hessian.trace(),
        ("block_01", "hessian_trace"): hessian.diagonal()[
            np.char.startswith(owners, "blocks.0")
        ].sum(),
        ("model", "sharpness"): 0.02**2 * weights**2 @ hessian.diagonal() / 2,
    }.items():
        assert table.value[key] == approx(truth, abs=0.75 * (table.high[key] - table.low[key])), key
    assert table.high["model", "hessian_trace"] < 0  # narrow enough to tell this trace's sign


@pytest.mark.parametrize("fits", [True, False])
def test_products_and_the_top_eigenvalue_match_curvlinops(fits, monkeypatch):
    if not fits:
        monkeypatch.setattr("tgo.dynamics.hessian.GRAPH_BYTES", 1)
    monkeypatch.setattr("tgo.models.cpu.FEWEST_FOR_ONEDNN", 0)
    model = vit(embed_dim=16)
    loss = Loss(adapt(model), X, Y)
    with loss.running():
        hessian = Hessian(loss)
        (found,) = hessian.times([vector := torch.randn(hessian.size)])
    with sdpa_kernel(SDPBackend.MATH):
        plain = with_norms_written_out(model)
        theirs = HessianLinearOperator(
            plain, nn.CrossEntropyLoss(), list(plain.parameters()), [(X, Y)]
        )
        torch.testing.assert_close(found, theirs @ vector, rtol=1e-3, atol=1e-3)
        top = eigsh(theirs.to_scipy(), 1, which="LA", tol=1e-3)[0].item()
    assert (hessian.kept is not None) == fits
    assert observed(model, "hessian_top").item() == approx(top, rel=0.01)


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_hessian_products_are_those_of_torchs_own_double_backward(kind, monkeypatch):
    monkeypatch.setattr("tgo.models.cpu.FEWEST_FOR_ONEDNN", 0)
    model = CLASSIFIERS[kind]()
    loss = Loss(adapt(model), X, Y)
    with loss.running():
        hessian = Hessian(loss)
        (found,) = hessian.times([vector := torch.randn(hessian.size)])
        monkeypatch.setattr("tgo.dynamics.hessian.CheapSecondOrder", nullcontext)
        (expected,) = Hessian(loss).times([vector])
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4 * expected.abs().max())


def test_sharpness_ignores_how_queries_and_keys_share_their_scale():
    model = vit()
    scaled = copy.deepcopy(model)
    for weight in scaled.blocks[0].attn.qkv.parameters():
        weight.data[:4] *= 100
        weight.data[4:8] /= 100
    assert observed(scaled, "sharpness").item() == approx(
        observed(model, "sharpness").item(), rel=0.01
    )
    assert observed(scaled, "hessian_top").item() != approx(
        observed(model, "hessian_top").item(), rel=0.01
    )


def test_the_way_between_two_checkpoints():
    model = vit()
    recorder = tgo.Recorder(model, [(X, Y)], metrics=["weight_change", "loss_barrier"])
    assert recorder.record().note.str.contains("no checkpoint before").all()
    start, losses = nn.utils.parameters_to_vector(model.parameters()).detach(), []
    for share in np.linspace(0, 1, 5):
        nn.utils.vector_to_parameters(start * (1 - 2 * share), model.parameters())
        losses.append(cross_entropy(model(X), Y).item())
    found = recorder.record().query("layer == 'model'").set_index("metric").value
    assert found.weight_change == approx(2)
    assert found.loss_barrier == approx(
        max((losses - np.linspace(losses[0], losses[-1], 5))[1:-1]), abs=1e-5
    )


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"num_classes": 0}, "no classifier"), ({"num_classes": 2}, "has 2 outputs, and there are 3")],
)
def test_without_a_fitting_head_the_values_are_null_with_the_reason(options, reason):
    table = tgo.observe_model(
        vit(**options), [(X, Y)], metrics=["hessian_top", "gradient_snr"]
    ).table
    assert table.value.isna().all()
    assert table.note.str.contains(reason).all()


def test_observing_everything_leaves_training_byte_for_byte():
    def train(observe):
        model = vit(drop_path_rate=0.3, drop_rate=0.2).train()
        model.cls_token.requires_grad_(False)
        optimizer, recorder = (
            torch.optim.AdamW(model.parameters()),
            tgo.Recorder(model, [(X, Y)], dynamics={"probes": 2}),
        )
        for _ in range(2):
            cross_entropy(model(X), Y).backward()
            rows = recorder.record() if observe else None  # between the backward pass and the step
            optimizer.step()
        state = (
            [w.tolist() for w in model.parameters()],
            [w.grad is None for w in model.parameters()],
        )
        return rows, (state, torch.get_rng_state().tolist(), model.training)

    rows, watched = train(observe=True)
    assert watched == train(observe=False)[1]
    assert set(METRICS) <= set(rows.dropna(subset="value").metric)


@pytest.mark.parametrize(("name", "options"), [("test_vit", {"img_size": 32}), ("test_resnet", {})])
def test_batched_hessian_products_equal_single_ones(name, options, monkeypatch):
    monkeypatch.setattr("tgo.models.cpu.IS_X86", False)  # as on a GPU, without oneDNN's layers
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=3, **options)
    loss = Loss(adapt(model), torch.randn(4, 3, 32, 32), torch.arange(4) % 3)
    with loss.running():
        hessian = Hessian(loss)
        vectors = list(torch.randn(3, hessian.size))
        expected = torch.stack(hessian.times(vectors))
        hessian.max_vector_count = 3
        actual = torch.stack(hessian.times(vectors))
    assert hessian.max_vector_count == 3
    assert (actual - expected).norm() < 1e-4 * expected.norm()
