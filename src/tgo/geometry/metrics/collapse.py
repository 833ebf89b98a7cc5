"""How near the classes are to collapsing onto their means."""

import numpy as np

from tgo.formats.metric_info import POSITIVE
from tgo.geometry.backend import (
    sum_squares,
)
from tgo.geometry.cloud import Cloud
from tgo.geometry.estimate import Estimate, PerClass, Undefined
from tgo.geometry.registry import metric
from tgo.geometry.spectrum import ROUNDING, Spectrum, pieces


@metric(
    "Neural collapse (NC1)",
    needs_classes=True,
    better="lower",
    bounds=POSITIVE,
    source="Papyan, Han and Donoho, 2020",
    supports_array_api=True,
)
def nc1(cloud: Cloud) -> float:
    """Variance within classes in units of that between them: tr(Σ_B⁺ Σ_W)/C.

    From Papyan et al., 2020. It falls to zero as the classes collapse.
    """
    classes = cloud.sample.classes
    if classes == cloud.size:
        raise Undefined("every class has only one image")
    between = Spectrum(cloud.means)
    if between.values.sum() <= ROUNDING**2 * cloud.norms.mean():
        raise Undefined("the class means coincide")
    whitening = (between.axes / between.singular_values)[:, : classes - 1]
    parts = (cloud.residuals(rows) @ whitening for rows in pieces(cloud.centred, 2**17))
    return float(sum(sum_squares(part).sum() for part in parts) / cloud.size)


@metric(
    "Class-distance normalised variance",
    needs_classes=True,
    better="lower",
    bounds=POSITIVE,
    supports_array_api=True,
)
def cdnv(cloud: Cloud) -> Estimate:
    """Two classes' mean variance over the squared distance between them, averaged over pairs."""
    counts = cloud.sample.counts
    used = np.unique(cloud.sample.codes[cloud.sample.testable])
    variances = (cloud.scatters / counts)[used]
    squares = cloud.mean_distances[np.ix_(used, used)]
    np.fill_diagonal(squares, np.inf)
    if squares.min() <= ROUNDING * cloud.norms.mean():
        raise Undefined("two class means coincide")
    values = np.full(len(counts), np.nan)
    values[used] = ((variances[:, None] + variances) / (2 * squares)).sum(axis=1) / (len(used) - 1)
    per_class = PerClass(values, counts, np.where(counts > 1, "", "fewer than 2 images"))
    rows = int(counts[used].sum())
    return Estimate(values[used].mean(), n=rows, note=per_class.left_out(), per_class=per_class)
