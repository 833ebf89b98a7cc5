"""Each metric again on fewer images per class, to show whether it has settled."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tgo.geometry.cloud import Cloud
from tgo.geometry.evaluate import evaluate
from tgo.geometry.registry import Metric
from tgo.geometry.threads import map_threads

FRACTIONS = (16, 8, 4, 2)
DRAWS = 2  # disjoint, so that the two halves together use every image
FEWEST_PER_CLASS = 5


def smaller_samples(
    cloud: Cloud, metrics: Sequence[Metric], threads: int
) -> list[tuple[str, float, float]]:
    """Rows of metric, mean images per class and value, averaged over the draws."""
    sample, options = cloud.sample, replace(cloud.options, uncertainty=False)
    # Every point has the same classes, each cut by the same share.
    fractions = [f for f in FRACTIONS if sample.common_size // f >= FEWEST_PER_CLASS]

    def measure(job: tuple[int, int]) -> list[float]:
        fraction, draw = job
        quota = np.maximum(sample.counts // fraction, 1)[sample.codes]
        rows = (sample.rank - draw * quota) % sample.counts[sample.codes] < quota
        part = Cloud(cloud.space.subset(rows), sample.select_rows(rows), options, cloud.train)
        values = [evaluate(metric, part, part.size, False).row.value for metric in metrics]
        return [part.size / sample.classes, *values]

    jobs = [(fraction, draw) for fraction in fractions for draw in range(DRAWS)]
    results = np.reshape(map_threads(measure, jobs, threads), (-1, DRAWS, 1 + len(metrics)))
    return [
        (metric.name, size, value)
        for size, *values in results.mean(axis=1)
        for metric, value in zip(metrics, values, strict=True)
    ]
