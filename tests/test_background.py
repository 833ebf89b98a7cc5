"""Background writes and prefetched reads, as they run beside an accelerator."""

import threading
from functools import partial

import pytest
import torch

from tgo.models.background import prefetch_items, run_in_background

CUDA = torch.device("cuda")  # only its type is read


def test_tasks_run_in_order_and_finish_before_the_exit():
    release, finished = threading.Event(), []
    with run_in_background(CUDA, max_pending=3) as submit_task:
        submit_task(release.wait)
        submit_task(partial(finished.append, 1))
        submit_task(partial(finished.append, 2))
        assert finished == []
        release.set()
    assert finished == [1, 2]


@pytest.mark.parametrize("later_task_count", [0, 1, 5])
def test_failed_task_raises_and_cancels_later_tasks(tmp_path, later_task_count):
    finished = []

    def submit_all():
        with run_in_background(CUDA, max_pending=2) as submit_task:
            submit_task((tmp_path / "missing").read_bytes)
            for index in range(later_task_count):
                submit_task(partial(finished.append, index))

    with pytest.raises(FileNotFoundError):
        submit_all()
    assert finished == []


def test_prefetching_keeps_the_order_and_a_bounded_lead():
    keys = iter(range(20))
    items = prefetch_items(str, keys, CUDA, worker_count=3)
    assert next(items) == "0"
    assert next(keys) == 4
    assert list(items) == [str(key) for key in range(1, 20) if key != 4]
