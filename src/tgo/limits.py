"""The largest input that tgo measures. Past these it refuses at once."""

from tgo.errors import TgoError

LIMITS = {"images": 200_000, "features": 16_384, "values": 2**28, "classes": 5_000}
GPU_LIMITS = LIMITS | {"images": 2_000_000, "values": 2**30}


def check_layer(shape: tuple[int, ...], layer: str, is_gpu: bool = True) -> None:
    """Reject a `shape` past the limits of a GPU or, if `is_gpu` is False, of a CPU."""
    if len(shape) != 2 or 0 in shape:
        raise TgoError(
            f"Layer {layer} has shape {shape}, but should be images × features. "
            "Pool tokens or feature maps first."
        )
    images, features = shape
    for what, count in (("images", images), ("features", features), ("values", images * features)):
        check_limit(what, count, f"Layer {layer} has", is_gpu)


def is_within_cpu_limits(shape: tuple[int, ...]) -> bool:
    return shape[0] <= LIMITS["images"] and shape[0] * shape[1] <= LIMITS["values"]


def check_limit(what: str, count: int, subject: str, is_gpu: bool = True) -> None:
    if count > (GPU_LIMITS if is_gpu else LIMITS)[what]:
        differs = GPU_LIMITS[what] != LIMITS[what]
        suffix = f" on a CPU and {GPU_LIMITS[what]:,} on a CUDA device" if differs else ""
        raise TgoError(f"{subject} {count:,} {what}, and the limit is {LIMITS[what]:,}{suffix}.")
