"""Where the work runs. No stage lists these parameters, so changing one reruns nothing."""

import os
import shutil
from typing import NamedTuple, Self

from joblib import cpu_count
from pydantic import Field, PositiveInt, model_validator

from tgo.params import Section

# A node's one task takes all its GPUs, however the job's header dealt them out to tasks.
PER_TASK = ("GPUS_PER_TASK", "NTASKS_PER_GPU", "GPU_BIND", "TRES_PER_TASK", "TRES_BIND")
# Steps of a batch job get Slurm's signals, which DVC and the script around it would die of.
SRUN = ["srun", "--ntasks-per-node=1", "--overlap", "--kill-on-bad-exit"]


class ComputeParams(Section):
    key = "compute"

    device: str = Field(
        "auto",
        pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$",
        description="should be auto, cpu, cuda, cuda:N or mps",
    )
    cuda_graph: bool = False
    workers: PositiveInt | None = None
    processes: PositiveInt | None = None
    nodes: PositiveInt | None = None
    rendezvous: str | None = None
    launcher: list[str] = Field([], description="should be a list of words, such as [srun]")
    dask: str | None = None

    @model_validator(mode="after")
    def _can_reach_the_nodes(self) -> Self:
        if self.spread().nodes > 1 and not (self.spread().rendezvous and self.spread().launcher):
            raise ValueError(
                f"compute.nodes is {self.nodes}, which needs compute.rendezvous (HOST:PORT of one "
                "node) and compute.launcher (a command that runs another on every node)."
            )
        if ":" in self.device and self.spread().processes > 1:
            raise ValueError(
                f"compute.device={self.device} names one GPU, but there are "
                f"{self.spread().processes} processes per node. Set compute.device=cuda, and "
                "select their GPUs with CUDA_VISIBLE_DEVICES."
            )
        return self

    def spread(self) -> Spread:
        """In a Slurm batch script, what is left open is what the job was granted."""
        job = os.environ
        in_a_script = "SLURMD_NODENAME" in job and "SLURM_STEP_ID" not in job  # salloc has neither
        if not (in_a_script and "SLURM_JOB_ID" in job and shutil.which("srun")):
            return Spread(self.processes or 1, self.nodes or 1, self.rendezvous, self.launcher)
        gpus = int(job.get("SLURM_GPUS_ON_NODE", 0)) if self.device != "cpu" else 0
        nodes = self.nodes or int(job.get("SLURM_JOB_NUM_NODES", 1))
        host, port = job["SLURMD_NODENAME"], 20_000 + int(job["SLURM_JOB_ID"]) % 10_000
        step = [f"--nodes={nodes}", f"--ntasks={nodes}", f"--cpus-per-task={granted_cores()}"]
        if gpus and "SLURM_GPUS_PER_TASK" in job:
            step.append(f"--gpus-per-node={gpus}")
        return Spread(
            self.processes or gpus or 1,
            nodes,
            self.rendezvous or f"{host}:{port}",
            self.launcher or ["env", *(f"-uSLURM_{name}" for name in PER_TASK), *SRUN, *step],
        )


class Spread(NamedTuple):
    """How `train` and `extract` are shared out."""

    processes: int  # per node
    nodes: int
    rendezvous: str | None
    launcher: list[str]


def granted_cores() -> int:
    """joblib knows affinity and cgroups. A Slurm that enforces neither still says so."""
    granted = os.environ.get("SLURM_CPUS_ON_NODE", "")
    return int(min(cpu_count(), int(granted)) if granted.isdecimal() else cpu_count())
