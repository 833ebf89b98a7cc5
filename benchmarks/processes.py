"""Times stages and commands as whole processes: python benchmarks/processes.py [TABLE…]

Memory is the peak of the largest process, which for a pool of workers is the peak per worker.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from released import RELEASED, released_source
from ruamel.yaml import YAML
from stores import write_store
from timer import best_time

import tgo
from features import make_layers
from tgo.formats.features import FOLDER
from tgo.formats.manifest import HELD_OUT
from tgo.formats.store import Store
from tgo.sources.listing import list_source

STAGES = ("prepare", "train", "extract", "dynamics", "measure", "publish")
ROUNDS = 3
# A fresh interpreter starts each command: a child's peak counts the memory of what forked it.
WATCH = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.megabytes:,.0f} MB"


def timed(*command, cwd=".", **variables):
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", WATCH, *map(str, command)],
        cwd=cwd,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return Cost(time.perf_counter() - start, int(done.stdout.split()[-1]) / 1024)


def in_turn(*jobs):
    """Each job's best of several rounds, so that a slow spell of the machine hits all alike."""
    rounds = [[job() for job in jobs] for _ in range(ROUNDS)]
    return [min(costs) for costs in zip(*rounds, strict=True)]


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def shifted_copies(folder, copies):
    """The bundled sample as PNG files, each copy moved by another pixel or two."""
    for index, entry in enumerate(list_source("builtin/fashion-mnist-sample").entries):
        place = folder / entry.split / entry.label.replace("/", " ")
        place.mkdir(parents=True, exist_ok=True)
        for copy in range(copies):
            moved = np.roll(entry.image, divmod(copy, 3), (0, 1))
            Image.fromarray(moved).save(place / f"{index}-{copy}.png", compress_level=1)
    return str(folder)


def stages(work):
    header("Run", *STAGES, "DVC's hashing", "idle `dvc repro`")
    usual = shifted_copies(work / "usual", 1)
    for name, data, checkpoints in (
        ("Usual", {"source": usual}, 1),
        ("10× the images", {"source": shifted_copies(work / "more", 10), "sample": 20_000}, 1),
        ("10× the checkpoints", {"source": usual}, "log:47"),
    ):
        timed("tgo", "init", repo := work / name)
        params = YAML().load(repo / "params.yaml")
        params["data"].update(data)
        params["train"].update(epochs=3, checkpoints=checkpoints)
        YAML().dump(params, repo / "params.yaml")
        cells = [timed(sys.executable, "src/run.py", stage, cwd=repo) for stage in STAGES]
        row(
            name,
            *cells,
            timed("dvc", "commit", "--force", cwd=repo),
            timed("dvc", "repro", cwd=repo),
        )


def sizes(work):
    header("Images × features, classes", "`tgo observe`", "with figures", "`tgo.observe` alone")
    for images, width, classes in (
        (500, 64, 10),
        (500, 1024, 10),
        (5000, 384, 100),
        (50_000, 64, 10),
        (50_000, 1024, 1000),
    ):
        layers, labels = make_layers(images, 1, width, classes, seed=1)
        np.savez(work / "features.npz", labels=labels, **layers)
        command = ("tgo", "observe", work / "features.npz", "--out", work / "out")
        small = images < 50_000
        cells = [timed(*command, "--figures", "none"), timed(*command) if small else ""]
        call = f"{best_time(partial(tgo.observe, layers, labels))[0]:.2f} s" if small else ""
        row(f"{images:,} × {width:,}, {classes:,}", *cells, call)


def large(work):
    """The measure stage at 50,000 × 768 with 1,000 classes: two layers and two checkpoints."""
    timed("tgo", "init", repo := work / "large")
    write_store(repo / FOLDER, 2, 50_000, 2, 768, 1000)
    seconds, _ = best_time(lambda: Store(repo / FOLDER).pooled(HELD_OUT, "block_01", 0)[0, 0])
    header("Zarr read", "measure", "publish")
    cells = [timed(sys.executable, "src/run.py", stage, cwd=repo) for stage in STAGES[-2:]]
    row(f"{50_000 * 768 * 4 / seconds / 1e6:,.0f} MB/s", *cells)


def from_the_start(stage, repo):
    shutil.rmtree(repo / ".tgo/work", ignore_errors=True)  # or it would resume
    return timed(sys.executable, "src/run.py", stage, cwd=repo)


def pipeline(work):
    """The default experiment, stage by stage, beside the last release."""
    timed("tgo", "init", now := work / "now")
    repos = (now, released_source().parent)
    header("Stage", "Now", RELEASED, "Ratio")
    for stage in STAGES:
        having = [repo for repo in repos if stage in YAML().load(repo / "dvc.yaml")["stages"]]
        ours, *before = in_turn(*(partial(from_the_start, stage, repo) for repo in having))
        ratio = f"{before[0].seconds / ours.seconds:.2f}×" if before else ""
        row(stage, ours, before[0] if before else "", ratio)
    row("Figures drawn", *(len(list(repo.glob("plots/figures/*"))) for repo in repos), "")


def command(work):
    """From the start to the report, on the class folders that PHOTOS names."""
    if not (photos := os.environ.get("PHOTOS")):
        return
    header("Model", "`tgo observe`", RELEASED, "Plain script", "Ratio to the script")
    for model in ("vit_small_patch16_224", "resnet18"):
        observe = ("tgo", "observe", model, "--images", photos, "--out")
        script = Path(__file__).with_name("plain_script.py")
        ours, before, plain = in_turn(
            partial(timed, *observe, work / model),
            partial(timed, *observe, work / f"{model}-before", PYTHONPATH=str(released_source())),
            partial(timed, sys.executable, script, model, photos),
        )
        row(model, ours, before, plain, f"{plain.seconds / ours.seconds:.2f}×")


def start(work):
    header("`import tgo`", "`tgo --help`", "`tgo init`")
    row(
        timed(sys.executable, "-c", "import tgo"),
        timed("tgo", "--help"),
        timed("tgo", "init", work / "new"),
    )


if __name__ == "__main__":
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    tables = {table.__name__: table for table in (start, stages, sizes, large, pipeline, command)}
    for chosen in sys.argv[1:] or tables:
        with tempfile.TemporaryDirectory() as scratch:
            tables[chosen](Path(scratch))
