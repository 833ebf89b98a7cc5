"""The shape of each class on its own."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from scipy.special import ndtr, stdtrit

from tgo.formats.metric_info import POSITIVE
from tgo.geometry import twonn
from tgo.geometry.backend import (
    Array,
    get_chunk_size,
    get_namespace,
    set_diagonal,
    to_numpy,
)
from tgo.geometry.cloud import Cloud
from tgo.geometry.estimate import Estimate, PerClass, Undefined
from tgo.geometry.intervals import Z, around, around_in_ratio
from tgo.geometry.registry import metric
from tgo.geometry.spectrum import ROUNDING, components_to_reach, runs, unit_columns
from tgo.geometry.stacks import Moments, Stack
from tgo.geometry.threads import map_threads
from tgo.geometry.uncertainty import total_traces

VARIANCE_KEPT = 0.95
LARGEST_BIAS = 0.7  # in the logarithm; a larger estimate is noise
MAX_CLASS_DISTANCE_COUNT = 256**2  # on a CPU, a larger class goes through the neighbor search
DISTANCE_CHUNK_SIZE = 2**22


@metric(
    "Local PCA rank", bounds=POSITIVE, reference="ceiling", tier="headline", supports_array_api=True
)
def local_pca_rank(cloud: Cloud) -> Estimate:
    """Principal components that hold 95% of a class's variance, averaged over classes.

    It cannot exceed the class size less one; that ceiling is given as its chance level.
    """
    classes = _Classes(cloud, fewest=3, same_size=True)
    smooth = classes.gather(lambda stack: _smooth_rank(stack.moments))
    relative = cache(partial(classes.gather, _variance_of_log_rank))
    per_class = classes.per_class(np.ceil(smooth), relative)
    used = per_class.defined
    value = float(per_class.values[used].mean())

    def interval() -> tuple[float, float]:
        cloud.sample.require_independence()
        variances = _variance_of_ceiling(smooth[used], relative()[used])
        return around(value, variances.sum() / used.sum() ** 2, least=1)

    ceiling = np.minimum(per_class.n[used] - 1, cloud.width).mean()
    return _estimate(value, per_class, interval, lambda: ceiling)


@metric(
    "Local participation ratio",
    bounds=POSITIVE,
    corrects="local_pca_rank",
    tier="overview",
    supports_array_api=True,
)
def local_participation_ratio(cloud: Cloud) -> Estimate:
    """Dimensions over which a class spreads, (tr Σ)²/tr Σ², free of sample-size bias.

    Classes combine by harmonic mean, because the plain mean is unstable.
    """
    classes = _Classes(cloud, fewest=4, same_size=False)
    inverse = classes.gather(lambda stack: _inverse_ratio(stack, *stack.moments.traces()))
    classes.leave_out(np.isnan(inverse), "too few distinct images")
    used = classes.notes == ""
    jackknife = classes.gather(_jackknife_of_inverse_ratio, 2).T
    # The part of the variance that comes from pairs of rows, which a jackknife counts twice.
    n = classes.sizes
    from_pairs = inverse**2 * 4 / np.maximum(n * (n - 3), 1)

    classes.leave_out(inverse <= 0, "too few images to bound its dimension")
    positive = np.where(inverse > 0, inverse, np.nan)
    per_class = classes.per_class(1 / positive, lambda: jackknife[1] / positive**2)
    plain = 1 / float(inverse[used].mean())
    biases, variances = jackknife[:, used]
    total = np.where(np.isnan(variances), 2 * from_pairs[used], variances).sum()
    # A ratio of unbiased parts is still biased, by a tenth at ten images of real features. So the
    # jackknife's bias comes off, and the share by which 1/x overshoots: x's relative variance.
    excess = plain**2 * total / used.sum() ** 2 - plain * np.nan_to_num(biases).mean()
    value = plain * float(np.exp(-np.clip(excess, -LARGEST_BIAS, LARGEST_BIAS)))

    def interval() -> tuple[float, float]:
        cloud.sample.require_independence()
        if np.isnan(variances).all():
            raise Undefined("needs a class of five or more images")
        variance = max(total - from_pairs[used].sum(), from_pairs[used].sum()) / used.sum() ** 2
        # Satterthwaite's degrees of freedom, which are few where a small class dominates.
        if denominator := np.nansum(variances**2 / (n[used] - 1)):
            variance *= (stdtrit(np.nansum(variances) ** 2 / denominator, 0.975) / Z) ** 2
        # The correction is itself noisy, so the interval spans the readings with and without it.
        lows, highs = around_in_ratio(np.array([plain, value]), np.array(variance * plain**2))
        return lows.min(), highs.max()

    def compute_chance() -> float:
        cloud.sample.require_independence()
        return float(np.divide(*total_traces(cloud)))

    return _estimate(value, per_class, interval, compute_chance)


@metric(
    "Local intrinsic dimension",
    bounds=POSITIVE,
    tier="headline",
    source="Facco et al., 2017",
    supports_array_api=True,
)
def local_id(cloud: Cloud) -> Estimate:
    """TwoNN intrinsic dimension of a class, averaged over classes."""
    paper = cloud.options.paper_twonn
    classes = _Classes(cloud, fewest=twonn.FEWEST_ROWS, same_size=True)
    values = classes.gather(lambda stack: _batched_twonn(stack, paper))
    for stack in classes.stacks:
        for position in np.flatnonzero(np.isnan(values[stack.classes])).tolist():
            code = stack.classes[position]
            try:
                values[code], classes.sizes[code] = twonn.dimension(
                    _rows(stack, paper, position), paper
                )
            except Undefined as reason:
                classes.notes[code] = str(reason)
    sizes = np.maximum(classes.sizes, twonn.FEWEST_ROWS).tolist()
    relative = np.array([twonn.relative_variance(size, paper) for size in sizes])
    per_class = classes.per_class(values, lambda: relative)
    used = per_class.defined
    value = float(values[used].mean())

    def shuffled() -> float:
        cloud.sample.require_independence()
        return local_id(Cloud(cloud.space, cloud.sample.shuffled, cloud.options)).value

    def compute_interval() -> tuple[float, float]:
        cloud.sample.require_independence()
        return around(value, (values**2 * relative)[used].sum() / used.sum() ** 2)

    return _estimate(value, per_class, compute_interval, shuffled)


class _Classes:
    """The classes that a metric can use, and the reasons against the others."""

    def __init__(self, cloud: Cloud, fewest: int, same_size: bool) -> None:
        self.sample = cloud.sample
        stacks = cloud.equal_stacks if same_size else cloud.stacks
        if same_size and cloud.options.equal_n:
            fewest = max(fewest, cloud.sample.common_size)
        self.stacks = [stack for stack in stacks if stack.size >= fewest]
        self.sizes = np.zeros(cloud.sample.classes, int)
        for stack in stacks:
            self.sizes[stack.classes] = stack.size
        self.notes = np.where(self.sizes < fewest, f"fewer than {fewest} images", "").astype(object)
        spread = self.gather(lambda stack: stack.moments.norms.sum(axis=1))
        self.leave_out(spread <= ROUNDING**2 * cloud.sample.sums(cloud.norms), "no spread")

    def leave_out(self, which: np.ndarray, reason: str) -> None:
        self.notes[which & (self.notes == "")] = reason

    def gather(self, compute: Callable[[Stack], np.ndarray], *shape: int) -> np.ndarray:
        values = np.full((len(self.sizes), *shape), np.nan)
        with np.errstate(divide="ignore", invalid="ignore"):  # a class with no spread gives NaN
            for stack, own in zip(self.stacks, map_threads(compute, self.stacks), strict=True):
                values[stack.classes] = own
        return values

    def per_class(
        self, values: np.ndarray, relative_variance: Callable[[], np.ndarray]
    ) -> PerClass:
        shown = np.where(self.notes == "", values, np.nan)

        def compute_bounds() -> tuple[np.ndarray, np.ndarray]:
            self.sample.require_independence()
            return around_in_ratio(shown, relative_variance())

        result = PerClass(shown, self.sizes, self.notes, compute_bounds)
        result.left_out()  # raises if no class is left
        return result


def _estimate(
    value: float,
    per_class: PerClass,
    interval: Callable[[], tuple[float, float]],
    chance: Callable[[], float],
) -> Estimate:
    rows = int(per_class.n[per_class.defined].sum())
    return Estimate(value, interval, chance, rows, per_class.left_out(), per_class)


def _smooth_rank(moments: Moments) -> np.ndarray:
    """The rank before rounding up: its last component counts only as far as it is needed."""
    values = moments.eigenvalues
    last = (components_to_reach(values, VARIANCE_KEPT) - 1)[:, None]
    running = np.cumsum(values, axis=1)
    surplus = np.take_along_axis(running, last, 1) - VARIANCE_KEPT * running[:, -1:]
    return np.asarray(last + 1 - surplus / np.take_along_axis(values, last, 1))[:, 0]


def _variance_of_log_rank(stack: Stack) -> np.ndarray:
    return stack.jackknife_variance(lambda moments: np.log(_smooth_rank(moments)))


def _variance_of_ceiling(smooth: np.ndarray, relative_variance: np.ndarray) -> np.ndarray:
    deviation = np.maximum(smooth * np.sqrt(np.nan_to_num(relative_variance)), 1e-9)
    # Noise has already spread the estimates. Draw them back, or it would count twice.
    if len(smooth) > 3 and smooth.var():
        real_share = max(0, 1 - np.mean(deviation**2) / smooth.var(ddof=1))
        smooth = smooth.mean() + np.sqrt(real_share) * (smooth - smooth.mean())
    # The whole ranks within five of each estimate: all that a deviation under 1 can reach.
    edges = np.floor(smooth)[:, None] + np.arange(-5, 7)
    chances = np.diff(ndtr((edges - smooth[:, None]) / deviation[:, None]), axis=1)
    steps = np.arange(chances.shape[1])
    rounded = np.maximum(chances @ steps**2 - (chances @ steps) ** 2, 0)
    return np.where(deviation < 1, rounded, deviation**2 + 1 / 12)


def _inverse_ratio(stack: Stack, squared_trace: np.ndarray, square: np.ndarray) -> np.ndarray:
    known = squared_trace > ROUNDING * stack.moments.norms.mean(axis=1) ** 2
    return np.where(known, square / squared_trace, np.nan)


def _jackknife_of_inverse_ratio(stack: Stack) -> np.ndarray:
    """Classes × (bias, variance)."""
    if stack.size < 5:
        return np.full((len(stack.classes), 2), np.nan)
    without = _inverse_ratio(stack, *(part.T for part in stack.traces_without_each()))
    bias = without.mean(axis=0) - _inverse_ratio(stack, *stack.moments.traces())
    return (stack.size - 1) * np.stack([bias, without.var(axis=0)], axis=1)


def _rows(stack: Stack, paper: bool, which: int | slice = slice(None)) -> Array:
    return unit_columns(stack.rows[which]) if paper else stack.rows[which]


def _batched_twonn(stack: Stack, paper: bool) -> np.ndarray:
    """NaN for the classes that need the careful way: large ones, and those with ties."""
    if stack.size**2 > get_chunk_size(stack.rows, MAX_CLASS_DISTANCE_COUNT):
        return np.full(len(stack.classes), np.nan)
    step = max(1, get_chunk_size(stack.rows, DISTANCE_CHUNK_SIZE) // stack.size**2)
    chunks = runs(len(stack.classes), step)
    if stack.wide and not paper:
        grams = (stack.moments.gram[chunk] for chunk in chunks)
    else:
        grams = (rows @ rows.mT for rows in (_rows(stack, paper, chunk) for chunk in chunks))
    return np.concatenate([_fit_twonn_to_grams(gram, paper) for gram in grams])


def _fit_twonn_to_grams(gram: Array, paper: bool) -> np.ndarray:
    """Return each class's TwoNN estimate, or NaN for ties, from (class_count, size, size) Grams."""
    xp = get_namespace(gram)
    diagonal = xp.linalg.diagonal(gram)
    squares = diagonal[:, None, :] - 2 * gram  # minus each row's own norm, which changes no order
    set_diagonal(squares, np.inf)
    nearest = (*np.indices(diagonal.shape, sparse=True), to_numpy(squares.argmin(axis=2)))
    first = to_numpy(squares[nearest] + diagonal)
    squares[nearest] = np.inf
    second = to_numpy(xp.min(squares, axis=2) + diagonal)
    rounding = 1e-9 * to_numpy(diagonal).max(axis=1, keepdims=True)
    clear = ((first > rounding) & (second - first > 1e-3 * rounding)).all(axis=1)
    return np.where(clear, twonn.fit(np.log(second / first) / 2, paper), np.nan)
