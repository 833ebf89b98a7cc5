"""How often intervals and answers are right: python benchmarks/intervals.py [RUNS] [TABLE…]

The tables are `coverage` and `answers`; answer_errors.py defines the second.

Each scenario fixes Gaussian classes of differing spread and draws fresh images from them. The
truth of a corrected metric is its closed form in the population. That of any other metric is its
expected value at this sample size, taken from as many further draws.
"""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.spatial.distance import pdist

import tgo

METRICS = [
    "probe_accuracy",
    "fisher_ratio_corrected",
    "centroid_distance_corrected",
    "local_participation_ratio",
    "fisher_ratio",
    "centroid_distance",
    "local_pca_rank",
    "local_id",
    "knn_accuracy",
    "centroid_accuracy",
    "neighborhood_purity",
    "intrinsic_dimension",
    "effective_rank",
    "within_effective_rank",
    "rankme",
]


@dataclass
class Scenario:
    counts: np.ndarray
    width: int
    separation: float
    group_size: int = 1  # samples that share half of their variance
    is_group_mixed: bool = False  # whether a group has several classes

    def __post_init__(self):
        rng = np.random.default_rng(0)
        shape = (len(self.counts), self.width)
        decay = np.arange(1, self.width + 1) ** -rng.uniform(0.3, 0.6, (shape[0], 1))
        self.deviations = decay * rng.uniform(0.8, 1.25, (shape[0], 1))
        self.means = self.separation * rng.standard_normal(shape) * decay.mean(axis=0)
        self.labels = np.repeat(np.arange(shape[0]), self.counts)
        rows = np.arange(len(self.labels))
        self.groups = (rng.permutation(rows) if self.is_group_mixed else rows) // self.group_size

    def population(self) -> dict[str, float]:
        shares, variances = self.counts / self.counts.sum(), self.deviations**2
        between = shares @ ((self.means - shares @ self.means) ** 2).sum(axis=1)
        inverse_ratios = (variances**2).sum(axis=1) / variances.sum(axis=1) ** 2
        return {
            "fisher_ratio_corrected": between / (shares @ variances.sum(axis=1)),
            "centroid_distance_corrected": pdist(self.means).mean(),
            "local_participation_ratio": 1 / inverse_ratios.mean(),
        }

    def measure(self, seed: int, metrics: list[str], uncertainty: bool) -> pd.DataFrame:
        rng, groups = np.random.default_rng([1, seed]), None
        noise = rng.standard_normal((len(self.labels), self.width))
        if self.group_size > 1:
            groups = self.groups
            noise = (noise + rng.standard_normal(noise.shape)[groups]) / np.sqrt(2)
        points = self.means[self.labels] + noise * self.deviations[self.labels]
        options = {"groups": groups, "metrics": metrics, "uncertainty": uncertainty}
        return tgo.observe(points, self.labels, **options).table

    def coverage(self, runs: int, metrics: list[str] = METRICS, workers: int = -1) -> pd.Series:
        seeds = range(2 * runs)
        tables = Parallel(workers)(delayed(self.measure)(s, metrics, s < runs) for s in seeds)
        expected = pd.concat(tables[runs:]).groupby("metric").value.mean().to_dict()
        drawn = pd.concat(tables[:runs]).dropna(subset="low")
        truth = drawn.metric.map(expected | self.population())
        covered = (drawn.low <= truth) & (truth <= drawn.high)
        return covered.groupby(drawn.metric).mean().reindex(metrics)


SCENARIOS = {
    "10 × 40": Scenario(np.full(10, 40), 32, 0.6),
    "10 × 12–120": Scenario(np.geomspace(12, 120, 10).round().astype(int), 32, 0.6),
    "50 × 10": Scenario(np.full(50, 10), 64, 0.7),
    "30 × 6–40": Scenario(np.geomspace(6, 40, 30).round().astype(int), 64, 0.7),
    "10 × 40, weak": Scenario(np.full(10, 40), 32, 0.2),
    "4 × 50, noise": Scenario(np.full(4, 50), 16, 0),
    "990 + 10": Scenario(np.array([990, 10]), 32, 0.6),
    "4 × 12 groups of 8": Scenario(np.full(4, 96), 32, 0.6, 8),
    "The same, noise": Scenario(np.full(4, 96), 32, 0, 8),
    "The same, mixed groups": Scenario(np.full(4, 96), 32, 0.6, 8, is_group_mixed=True),
}

if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    table_names = sys.argv[2:] or ["coverage", "answers"]
    if "coverage" in table_names:
        table = pd.DataFrame({name: case.coverage(runs) for name, case in SCENARIOS.items()})
        print((100 * table).to_markdown(floatfmt=".1f"))
    if "answers" in table_names:
        from answer_errors import compute_error_rates

        print((100 * compute_error_rates(runs)).to_markdown(floatfmt=".1f"))
