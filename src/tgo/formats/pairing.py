"""A short signature of how each image moves a value, so that any two values can be paired.

To first order, a value's error is a sum of one influence per image. Each image adds its influence,
with a sign, to one of 256 buckets; both come from a hash of its id (a count sketch). The squared
length of the difference of two signatures then estimates the variance of the difference of the two
values, within about 9%, across layers, checkpoints and runs, and also where only some images are
shared. The last entry is the variance that the influences do not explain.
"""

import hashlib

import numpy as np
from scipy.sparse import csr_array

BUCKETS = 256
PREFIX = "paired"  # in the arrays' file: paired/METRIC/STEP, a row per layer


def buckets(ids: np.ndarray) -> csr_array:
    """Buckets × images, with one entry of ±1 in each column."""
    digests = b"".join(
        hashlib.blake2b(str(id_).encode(), digest_size=2).digest() for id_ in ids.tolist()
    )
    bucket, sign = np.frombuffer(digests, np.uint8).reshape(-1, 2).T
    return csr_array(
        (np.where(sign & 1, 1.0, -1.0), (bucket, np.arange(len(ids)))), (BUCKETS, len(ids))
    )


def signature(
    by_bucket: csr_array,
    influence: np.ndarray,
    variance: float,
    group_ids: np.ndarray | None = None,
) -> np.ndarray:
    """With `group_ids`, `by_bucket` must hash the groups' names, so that a group acts as one."""
    unit_influence = influence if group_ids is None else np.bincount(group_ids, influence)
    return np.append(by_bucket @ influence, max(variance - unit_influence @ unit_influence, 0))
