"""Each faster way against the plain one."""

import numpy as np
import pytest
import torch
from matplotlib import rc_context
from PIL import Image
from planted import planted
from pytest import approx  # noqa: PT013
from scipy.stats import entropy, gmean
from support import blobs, values

import tgo
from tgo.extract.reducers import TokenMoments
from tgo.geometry import eigenvalues, search
from tgo.models.cpu import gram, product
from tgo.publish.figures.catalogue import draw
from tgo.publish.figures.helpers import drawing
from tgo.publish.figures.style import STYLE
from tgo.publish.params import PublishParams


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize("shape", [(1, 70, 400), (5, 33, 197), (3, 1, 9000), (2, 4, 5)])
@pytest.mark.parametrize("innermost", [1, 2])
def test_gram_sums_the_products_in_either_layout(shape, innermost):
    stack = noise(*shape).movedim(innermost, 2).contiguous().movedim(2, innermost)
    expected = (stack.double() @ stack.double().mT).sum(0)
    torch.testing.assert_close(gram(stack).double(), expected, rtol=0, atol=1e-5 * expected.max())


@pytest.mark.parametrize("keys", [(4, 3, 90, 32), (1, 3, 300, 32), (4, 3, 7, 32)])
def test_product_keeps_values_and_gradients(keys):
    left, right = noise(4, 3, 70, 32).requires_grad_(), noise(*keys).requires_grad_()
    outcomes = [
        (
            result := multiply(left, right.mT),
            *torch.autograd.grad(result.sin().sum(), (left, right)),
        )
        for multiply in (product, torch.matmul)
    ]
    torch.testing.assert_close(*outcomes, rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("rank", "rest", "first"), [(49, 0, 1), (63, 0, 1), (16, 1e-4, 1), (64, 0, 1e4), (64, 0, 1e-4)]
)
def test_rounding_does_not_decide_the_flatness_of_tokens(rank, rest, first):
    tokens = noise(40, 17, rank).double() @ torch.linalg.qr(noise(64, rank).double())[0].T + 3
    tokens += rest * noise(40, 17, 64)
    tokens[..., 0] *= first
    moments = TokenMoments()
    for batch in tokens.float().split(25):
        moments.update(batch)
    true = np.linalg.svd((tokens - tokens.mean((0, 1))).flatten(0, 1))[1] ** 2 / 679
    true = np.maximum(true, 1e-12)
    found = eigenvalues.flatness(moments.compute()["token_spectrum"].astype(float))
    assert found == approx(gmean(true) / true.mean(), rel=1e-3)


@pytest.mark.parametrize("separation", [1, 20, 1e7])
def test_the_spectrum_within_classes_survives_their_collapse(separation):
    points, labels = blobs(separation=separation)
    means = np.stack([points[labels == label].mean(axis=0) for label in range(4)])
    expected = np.exp(entropy(np.linalg.svd(points - means[labels])[1] ** 2))
    seen = tgo.observe(points, labels, metrics=["within_effective_rank"])
    assert values(seen).within_effective_rank == approx(expected)


@pytest.mark.parametrize("column", ["plain", "constant", "one row", "offset"])
def test_folds_by_difference_are_the_direct_fits(column, monkeypatch):
    points, labels = blobs((31, 31, 31), separation=0.4)
    points[:, 0] = {
        "plain": points[:, 0],
        "constant": 0.1,
        "one row": np.arange(93) == 5,
        "offset": points[:, 0] + 1e6,
    }[column]
    shared = tgo.observe(points, labels, metrics=["probe_accuracy"]).images
    monkeypatch.setattr("tgo.geometry.probe._fit_by_difference", lambda *_: None)
    direct = tgo.observe(points, labels, metrics=["probe_accuracy"]).images
    np.testing.assert_allclose(shared.margin, direct.margin, atol=1e-6)


@pytest.mark.parametrize("epochs", [0, 4])
def test_saved_figures_are_those_that_are_drawn_afresh(epochs, tmp_path):
    shapes = {
        "fisher_ratio": lambda done, block: np.where(done != 0.25, 1000 * done * block, np.nan),
        "probe_accuracy": lambda done, block: 0.1 + 0.1 * done * block,
    }
    view = planted(shapes, epochs, depth=3)
    with drawing(view, tmp_path, tmp_path, PublishParams(dpi=80), workers=1):
        pass
    for metric in [*shapes, "local_id"]:
        with rc_context(STYLE):
            draw(view, metric).savefig(tmp_path / "fresh.png", dpi=80)
        saved, fresh = (
            np.asarray(Image.open(tmp_path / f"{name}.png").convert("RGB"), int)
            for name in (metric, "fresh")
        )
        assert np.mean(np.abs(saved - fresh).max(axis=2) > 8) < 5e-4


@pytest.mark.parametrize("tile", [5, 8, 13, 600])
@pytest.mark.parametrize("distinct", [3, 41])
def test_the_search_is_exact_whatever_its_tiles(tile, distinct, monkeypatch):
    monkeypatch.setattr(search, "TILE", tile)
    monkeypatch.setattr("tgo.geometry.threads.threads_at_hand", lambda: 3)
    points = noise(distinct, 4).mul(3).round().numpy()[np.arange(41) % distinct]
    ((squares, found),) = search.search(points, 8)
    true = ((points[:, None] - points) ** 2).sum(axis=2)
    assert (squares == np.sort(true)[:, :8]).all()
    assert (squares == np.take_along_axis(true, found, 1)).all()
    assert (np.diff(np.sort(found), prepend=-1) > 0).all()
