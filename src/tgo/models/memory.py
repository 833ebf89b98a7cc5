"""Going on when a device runs out of memory."""

from collections.abc import Callable

from tgo.console import say
from tgo.errors import TgoError


def is_out_of_memory(error: Exception) -> bool:
    """MPS, cuBLAS and cuSOLVER raise a plain RuntimeError, not torch.OutOfMemoryError."""
    return "out of memory" in str(error) or "STATUS_ALLOC_FAILED" in str(error)


def within_memory[T](work: Callable[[], T], halve: Callable[[], int], advice: str) -> T:
    """Starts the work again after `halve`, which returns the batches' new size."""
    while True:
        try:
            return work()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        if not (size := halve()):
            raise TgoError(f"The device is out of memory even for one image at a time. {advice}")
        say(f"The device ran out of memory. Going on with batches of {size}.")
