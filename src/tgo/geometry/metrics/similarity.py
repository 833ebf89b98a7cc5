"""How alike two layers are on the same images (TGO-II)."""

import numpy as np

from tgo.formats.metric_info import SHARE
from tgo.geometry.backend import (
    compute_eigenvalues,
    to_numpy,
)
from tgo.geometry.estimate import Undefined
from tgo.geometry.pair import Digest, Pair
from tgo.geometry.registry import metric
from tgo.geometry.spectrum import ROUNDING, components_to_reach

SVCCA_VARIANCE = 0.99


@metric(
    "CKA", shape="pair", bounds=(-1, 1), source="Kornblith et al., 2019", supports_array_api=True
)
def cka(pair: Pair) -> float:
    """Linear centred kernel alignment (Kornblith et al., 2019).

    It is debiased, except under the paper's protocol: unrelated layers then score near zero.
    """
    first, second = pair.first, pair.second

    def hsic(a: Digest, b: Digest, product: float) -> float:
        n = len(a["norms"])
        if not pair.options.debiased_cka:
            return product
        if n < 4:
            raise Undefined("needs four images")
        # Digests are scaled so that their squared row norms sum to one.
        return float(product - n / (n - 2) * a["norms"] @ b["norms"] + 1 / ((n - 1) * (n - 2)))

    scales = [hsic(side, side, np.sum(side["values"] ** 2)) for side in (first, second)]
    if min(scales) <= ROUNDING:
        raise Undefined("too few distinct images")
    shared = hsic(first, second, first["values"] @ to_numpy(pair.cosines**2) @ second["values"])
    return min(float(shared / np.sqrt(scales[0] * scales[1])), 1.0)


@metric("SVCCA", shape="pair", bounds=SHARE, source="Raghu et al., 2017", supports_array_api=True)
def svcca(pair: Pair) -> float:
    """Mean canonical correlation of the components that hold 99% of each layer's variance.

    After Raghu et al., 2017.
    """
    counts = [
        int(components_to_reach(s["values"], SVCCA_VARIANCE)) for s in (pair.first, pair.second)
    ]
    if cap := pair.options.svcca_components:
        counts = [min(cap, *counts)] * 2
    if sum(counts) >= len(pair.first["norms"]):
        raise Undefined("too few images: this many components would correlate fully by chance")
    if pair.first is pair.second:
        return 1.0
    cosines = pair.cosines[: counts[0], : counts[1]]
    squares = compute_eigenvalues(
        cosines @ cosines.T if counts[0] < counts[1] else cosines.T @ cosines
    )
    return float(np.sqrt(np.clip(squares, 0, 1)).mean())
