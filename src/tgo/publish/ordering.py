"""An order of classes that puts similar ones side by side."""

import numpy as np

MOST_FOR_OPTIMAL_ORDER = 300  # its cost is cubic


def by_similarity(distances: np.ndarray) -> np.ndarray:
    from scipy.cluster.hierarchy import leaves_list, linkage  # slow, and seldom needed
    from scipy.spatial.distance import squareform

    condensed = squareform(distances.astype(np.float64), checks=False)
    tree = linkage(condensed, "average", optimal_ordering=len(distances) <= MOST_FOR_OPTIMAL_ORDER)
    return np.asarray(leaves_list(tree))
