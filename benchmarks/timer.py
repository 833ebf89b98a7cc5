"""Times one piece of work in a process of its own: python timer.py MODULE FUNCTION ARGUMENT…"""

import importlib
import json
import re
import sys
import time
from ast import literal_eval
from contextlib import ExitStack
from pathlib import Path

import numpy as np

MOST_RUNS = 15
ENOUGH_SECONDS = 10
WARM_UP_NEGLIGIBLE = 20  # seconds; a shorter first run is never the only one
_STAGE = ExitStack()


def as_in_a_stage():
    """Stages keep freed memory from start to end, and so does this process from here on."""
    from tgo.models.cpu import freed_memory_kept

    _STAGE.enter_context(freed_memory_kept())


def best_time(work):
    """The first run's answer, and the best time of as many runs as fit."""
    times, answers = [], []
    while len(times) < MOST_RUNS and sum(times) < (
        ENOUGH_SECONDS if times[1:] else WARM_UP_NEGLIGIBLE
    ):
        start = time.perf_counter()
        answers.append(work())
        times.append(time.perf_counter() - start)
    return min(times), answers[0]


if __name__ == "__main__":
    module, function, *arguments = sys.argv[1:]
    work = getattr(importlib.import_module(module), function)(*map(literal_eval, arguments))
    seconds, answer = best_time(work)
    # Not getrusage, whose peak starts from that of the parent process.
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
    print(
        json.dumps({"seconds": seconds, "peak": peak, "answer": np.asarray(answer, float).tolist()})
    )
