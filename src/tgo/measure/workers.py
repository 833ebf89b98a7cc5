"""Runs one function on many inputs, in joblib's processes or on a Dask cluster."""

import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path

from joblib import Parallel, delayed

from tgo.errors import TgoError

Job = Callable[[int, int], None]  # takes a checkpoint's index and the cores that it may use


def _hash_code() -> str:
    package = Path(__file__).parents[1]
    files = [
        f
        for part in ("formats", "geometry", "measure")
        for f in sorted((package / part).rglob("*.py"))
    ]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


# Taken at import: a long-lived worker keeps running old code after the files change.
LOADED_CODE = _hash_code()


def on_processes(job: Job, indices: list[int], cores: int, max_workers: int) -> Iterator[None]:
    """Rounding follows the cores per job, so `max_workers` must not shrink in a resumed run."""
    workers = max(1, min(cores, max_workers))
    calls = (delayed(job)(index, cores // workers) for index in indices)
    yield from Parallel(workers, return_as="generator_unordered")(calls)


def on_cluster(job: Job, indices: list[int], address: str) -> Iterator[None]:
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise TgoError(
            'compute.dask needs Dask. Install it with `pip install "dask[distributed]"`.'
        ) from None
    try:
        client = Client(address)
    except (OSError, ValueError) as error:
        raise TgoError(f"compute.dask: no scheduler answers at {address}: {error}") from None
    with client:
        futures = [client.submit(_if_same_code, LOADED_CODE, job, i, pure=False) for i in indices]
        for future in as_completed(futures):
            yield future.result()


def _if_same_code(expected: str, job: Job, index: int) -> None:
    if expected != LOADED_CODE:
        raise TgoError(
            "A Dask worker runs other tgo code than this experiment. Restart the workers with "
            "this repo's src/ on their PYTHONPATH."
        )
    job(index, 1)
