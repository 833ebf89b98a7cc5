"""What extraction must keep for some metrics."""

from collections.abc import Sequence

from tgo.extract.params import ExtractParams
from tgo.geometry.registry import select


def needed_for(
    metrics: Sequence[str] | None,
    pooling: str = "auto",
    tokens: bool = True,
    attention: bool = True,
) -> ExtractParams:
    """Statistics that no chosen metric reads are not worth their time."""
    reads = any(metric.info.shape in ("tokens", "step") for metric in select(metrics))
    return ExtractParams.parse(
        {"pooling": pooling, "tokens": tokens and reads, "attention": attention and reads}
    )
