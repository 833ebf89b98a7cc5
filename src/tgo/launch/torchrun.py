"""Spreads a stage over several processes or nodes with torchrun."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from tgo.compute import ComputeParams, Spread, granted_cores
from tgo.errors import TgoError

AGENT, WORKER = "--torchrun", "--worker"


def spread(stage: str, work: Path, compute: Spread) -> None:
    """Starts torchrun on each node, through the user's launcher if there is one."""
    script = str(Path("src/run.py").resolve())
    options = [f"--nnodes={compute.nodes}", f"--nproc-per-node={compute.processes}"]
    if compute.nodes == 1:
        options += ["--standalone", "--local-addr=127.0.0.1"]
    else:
        options += [
            "--rdzv-backend=c10d",
            f"--rdzv-endpoint={compute.rendezvous}",
            f"--rdzv-id={work.name}",
        ]
    agent = [sys.executable, script, AGENT, *options, script, WORKER, stage, str(work)]
    # torchrun would give each of several processes one thread, however many cores there are.
    threads = {"OMP_NUM_THREADS": str(max(1, granted_cores() // compute.processes))}
    if subprocess.run(
        [*compute.launcher, *agent], check=False, env=threads | dict(os.environ)
    ).returncode:
        raise TgoError(
            f"A process of {stage} stopped; its message is above. Finished work is kept."
        )


def run_agent(arguments: list[str]) -> None:
    """torchrun itself, less the traceback that it adds to a worker's message."""
    _end_with_parent()
    if hasattr(signal, "SIGUSR1"):  # it is for training to act on; the workers inherit this
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.run import main

    try:
        main(arguments)
    except ChildFailedError, SignalException:
        raise SystemExit(1) from None


def run_worker(run: Callable[[], None]) -> None:
    _end_with_parent()
    from tgo.models import distributed
    from tgo.models.device import pick_device

    with distributed.joined(pick_device(ComputeParams.load().device)):
        run()


def _end_with_parent() -> None:
    """torchrun gives each worker its own session, where it would outlive a killed job."""

    def watch(parent: psutil.Process) -> None:
        # Not `os.getppid`, which on Windows stays the same when the parent ends.
        with suppress(psutil.NoSuchProcess):
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, args=(psutil.Process(os.getppid()),), daemon=True).start()
