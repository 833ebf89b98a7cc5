"""Intervals, chance levels and the handling of sample size."""

import runpy

import numpy as np
import pandas as pd
import pytest
from support import ROOT, blobs, values

import tgo
from tgo.geometry.registry import select

CORRECTED = {m.name: m.info.corrects for m in select() if m.info.corrects}
MAIN = [m.name for m in select() if m.info.tier and m.name != "effective_rank"]
SIMULATION = runpy.run_path(str(ROOT / "benchmarks/intervals.py"))


@pytest.mark.parametrize("counts", [(25,) * 6, (10, 14, 20, 30, 45, 60)], ids=["even", "uneven"])
def test_intervals_cover_the_truth(counts):
    scenario = SIMULATION["Scenario"](np.array(counts), 16, 0.6)
    coverage = scenario.coverage(150, MAIN, workers=1)
    # 150 runs leave each share uncertain by two points; the benchmark is the finer check.
    assert coverage.min() >= 0.87, coverage
    assert 0.92 <= coverage.mean() <= 0.985, coverage


def test_chance_levels_match_shuffled_labels():
    points, labels = blobs((40,) * 8, 20)
    stated = tgo.observe(points, labels).table.set_index("metric").chance.dropna()
    stated = stated.drop(["local_pca_rank", "between_effective_rank"])  # these are ceilings
    rng = np.random.default_rng(0)
    shuffles = [tgo.observe(points, rng.permutation(labels), uncertainty=False) for _ in range(30)]
    shuffled = pd.concat(map(values, shuffles), axis=1).mean(axis=1)
    assert shuffled[stated.index].to_dict() == pytest.approx(stated.to_dict(), rel=0.15, abs=0.003)


def test_without_uncertainty_the_values_are_the_same():
    data = blobs()
    full, bare = tgo.observe(*data).table, tgo.observe(*data, uncertainty=False).table
    assert full.set_index("metric").loc[MAIN].notna().all(axis=None)
    assert bare[["low", "high", "chance"]].isna().all(axis=None)
    assert bare.value.equals(full.value)


def test_corrected_metrics_settle_where_raw_ones_still_move():
    curves = tgo.observe(*blobs((40,) * 60, 100, separation=0.5)).sample_size
    at = curves.pivot(index="metric", columns="per_class", values="value")
    drift = (at[10] / at[40] - 1).abs()
    assert (drift[list(CORRECTED)] < 0.05).all(), drift
    assert (drift[list(CORRECTED.values())] > 0.1).all(), drift


def test_classes_are_compared_at_equal_size():
    data = blobs((12, 40, 120, 3), 200)
    rows = tgo.observe(*data, metrics=["local_pca_rank"]).classes
    assert rows.n.tolist() == [12, 12, 12, 3]
    assert rows.value[:3].max() - rows.value[:3].min() <= 1
    assert rows.note[3] == "fewer than 12 images"
    raw = tgo.observe(*data, metrics=["local_pca_rank"], protocol="paper").classes
    assert raw.value[2] > 5 * raw.value[0]
