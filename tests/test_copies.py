"""Copies, among images and among rows of features."""

import io

import numpy as np
import pytest
from PIL import Image
from support import blobs, values

import tgo
from tgo.sources.copies import find_originals, glance
from tgo.sources.listing import list_source


def photo(seed, size=(120, 90)):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def saved_again(image, scale, kind, quality):
    resized = image.resize([round(scale * side) for side in image.size])
    resized.save(buffer := io.BytesIO(), kind, quality=quality)
    return Image.open(buffer).convert("RGB")


def test_images_saved_again_are_found_however_often():
    ways = [(1, "PNG", 0), (1, "JPEG", 40), (0.5, "JPEG", 75), (2, "WEBP", 70), (0.7, "BMP", 0)]
    photos = [photo(seed) for seed in range(60)]
    copies = [saved_again(photos[n], *way) for n in range(20) for way in ways] + [photos[0]] * 30
    expected = [*range(60), *np.repeat(range(20), 5), *[0] * 30]
    assert find_originals([glance(image) for image in photos + copies]).tolist() == expected


def test_things_of_one_kind_are_no_copies():
    clothes = [
        Image.fromarray(e.image).convert("RGB")
        for e in list_source("builtin/fashion-mnist-sample").entries
    ]
    assert (
        np.mean(find_originals([glance(image) for image in clothes]) != np.arange(10_000)) < 0.001
    )

    # One product under one camera, each time with another faint scratch.
    rng, parts = np.random.default_rng(0), []
    for _ in range(100):
        pixels = np.asarray(photo(0), int) + rng.integers(-3, 4, (90, 120, 3))
        pixels[rng.integers(90), :] += 25
        parts.append(glance(Image.fromarray(pixels.clip(0, 255).astype(np.uint8))))
    assert np.mean(find_originals(parts) != np.arange(100)) <= 0.02


@pytest.mark.parametrize("change", [0, 1e-6, 0.02], ids=["equal", "rounded", "near"])
def test_copied_rows_are_listed_and_reach_no_metric(change):
    points, labels = blobs((60,) * 4, 32, separation=0)
    again = points + change * np.random.default_rng(1).standard_normal(points.shape)
    seen = tgo.observe(np.r_[points, again], np.r_[labels, labels])
    assert values(seen).equals(values(tgo.observe(points, labels)))
    assert seen.images.copy_of.dropna().to_dict() == {240 + row: str(row) for row in range(240)}
    assert "Left out, copies of another row (240): 240 = 0" in str(seen)


def test_a_row_that_the_probe_was_fitted_on_is_not_tested():
    points, labels = blobs((60,) * 4, 32)
    seen = tgo.observe(points[100:], labels[100:], train=(points[:140], labels[:140]))
    assert seen.table.n.max() == 100
    assert seen.images.copy_of[0] == "train/100"


@pytest.mark.parametrize(
    "points",
    [
        np.random.default_rng(0).standard_normal((3000, 2)),
        np.random.default_rng(0).integers(0, 2, (3000, 3)),
        np.repeat(np.random.default_rng(0).standard_normal((750, 16)), 4, 0)
        + 1e-3 * blobs((3000,), 16)[0],
    ],
    ids=["few dimensions", "coarse", "tight classes"],
)
def test_rows_that_are_near_for_other_reasons_stay(points):
    seen = tgo.observe(points, np.arange(3000) // 4, metrics=["fisher_ratio"], uncertainty=False)
    assert seen.images.copy_of.isna().all()


def test_rows_that_differ_in_another_layer_are_no_copies():
    points, labels = blobs()
    dead = np.where(np.arange(120)[:, None] < 10, 0, points)
    assert tgo.observe({"early": points, "late": dead}, labels).images.copy_of.isna().all()
