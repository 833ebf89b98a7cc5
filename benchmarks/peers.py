"""Times tgo beside its peers and checks that they agree: python benchmarks/peers.py [ROW…]

It needs `pip install ".[dev,peers]"`. DADApy needs NumPy 1, so it takes part only if
DADAPY_PYTHON names an interpreter that has it. ROUNDS repeats each row, for close ratios.
"""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from processor import HAS_BF16
from released import RELEASED, released_source

ROUNDS = int(os.environ.get("ROUNDS", 1))


class Row(NamedTuple):
    """`peers` lists the parts of the work, each with the rivals for it. The fastest counts."""

    target: float
    ours: tuple
    peers: list[list[tuple]]
    tolerance: float | None  # None where there is no answer to compare


def geometry(*call):
    return "geometry_work", *call


def model(*call):
    return "model_work", *call


def dynamics(*call):
    return "dynamics_work", *call


def against_release(target, *call):
    return Row(target, geometry(*call), [[(RELEASED, *geometry(*call))]], 1e-3)


def curvature(work, tolerance):
    rivals = [dynamics(name, work) for name in ("by_curvlinops", "by_pyhessian")]
    return Row(2, dynamics("ours", work), [rivals], tolerance)


def plain(preset, precision, workers=(0, 2)):
    return [[model("plain_training", preset, precision, count) for count in workers]]


def five(target, *size):
    return Row(target, geometry("five", *size), [[geometry("five_by_sklearn", *size)]], 1e-6)


NEIGHBOUR_RIVALS = [
    ["twonn_by_skdim", "twonn_by_sklearn", "twonn_by_dadapy"],
    ["knn_by_sklearn"],
    ["purity_by_sklearn"],
    ["overlap_by_sklearn", "overlap_by_dadapy"],
]
CPU_ROWS = {
    "five-1000": five(20, 1000),
    "five-5000": five(15, 5000),
    "five-uneven": five(12, 2500, True),
    "svcca": Row(
        200,
        geometry("all_pairs", 1000, "svcca", "paper"),
        [[geometry("svcca_by_sklearn", 1000)]],
        1e-3,
    ),
    "cka": Row(
        5,
        geometry("all_pairs", 5000, "cka", "default"),
        [[geometry("cka_by_ckatorch", 5000)]],
        1e-4,
    ),
    "neighbours": Row(
        3,
        geometry("neighbourhoods", 5000),
        [[geometry(name, 5000) for name in part] for part in NEIGHBOUR_RIVALS],
        1e-3,
    ),
    "logistic": Row(
        2,
        geometry("logistic", 5000),
        [[geometry("logistic_by_sklearn", 5000, threads) for threads in (1, None)]],
        0.01,
    ),
    "intervals": Row(
        0.25, geometry("everything", 5000, True), [[geometry("everything", 5000, False)]], 0
    ),
    "observe-large": against_release(3, "whole", 25_000, 1, 768),
    "observe-small": against_release(1.5, "whole", 1000, 15, 384),
    "graphs": against_release(2, "both_graphs", 20_000, 384),
    "graphs-faiss": Row(
        2,
        geometry("both_graphs", 20_000, 384),
        [[geometry("both_graphs_by_faiss", 20_000, 384)]],
        1e-3,
    ),
    "hessian-product": curvature("products", 1e-3),
    "hessian-top": curvature("top", 0.05),
    "gradient-gram": Row(1.5, dynamics("ours", "gram"), [[dynamics("gram_by_vmap")]], 1e-3),
    "attention": Row(1 / 1.4, model("extraction", True, True), [[model("extraction", True)]], 1e-4),
    "extract": Row(0.95, model("extraction", False), [[model("bare_forward")]], 1e-4),
    "extract-tokens": Row(0.85, model("extraction", True), [[model("bare_forward")]], 1e-4),
    # Against a forward pass with tgo's own CPU tuning: what tapping and storing cost.
    "extract-tuned": Row(0.95, model("extraction", False), [[model("bare_forward", True)]], 1e-4),
    "extract-tokens-tuned": Row(
        0.85, model("extraction", True), [[model("bare_forward", True)]], 1e-4
    ),
    "train-default": Row(2, model("training", "default", "fp32"), plain("default", "fp32"), 0.1),
}
BF16_ROWS = {
    "train-bf16-fp32": Row(2, model("training", "paper", "bf16"), plain("paper", "fp32"), None),
    "train-bf16": Row(1.15, model("training", "paper", "bf16"), plain("paper", "bf16"), None),
}


@cache
def timed(call, _round):
    of_release = call[0] == RELEASED
    module, function, *arguments = call[of_release:]
    variables = {"CUDA_VISIBLE_DEVICES": ""}
    variables |= {"PYTHONPATH": str(released_source())} if of_release else {}
    python = os.environ.get("DADAPY_PYTHON") if "dadapy" in function else sys.executable
    if python is None:
        print(f"    {function} is left out: DADAPY_PYTHON is not set", file=sys.stderr)
        return None
    command = [
        python,
        Path(__file__).with_name("timer.py"),
        module,
        function,
        *map(repr, arguments),
    ]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1]) | {"name": " ".join(map(str, call[1:]))}


def compare(name, row):
    calls = [row.ours, *(call for rivals in row.peers for call in rivals)]
    # In turns, so that a slow spell of the machine hits all alike.
    runs = [(call, timed(call, turn)) for turn in range(ROUNDS) for call in calls]
    slowest_first = sorted((run for run in runs if run[1]), key=lambda run: -run[1]["seconds"])
    best = dict(slowest_first)
    ours, parts = best[row.ours], [[best[c] for c in rivals if c in best] for rivals in row.peers]
    fastest = [min(part, key=lambda result: result["seconds"]) for part in parts]
    theirs = np.concatenate([result["answer"] for result in fastest])
    gap = np.max(np.abs(ours["answer"] - theirs) / np.maximum(np.abs(theirs), 1))
    seconds, peak = sum(r["seconds"] for r in fastest), max(r["peak"] for r in fastest)
    ratio = seconds / ours["seconds"]
    agrees = row.tolerance is None or gap <= row.tolerance
    cells = [
        name,
        f"{ours['seconds']:.3g} s",
        f"{seconds:.3g} s",
        f"{ratio:.3g}×",
        f"{row.target:.3g}×" + ("" if ratio >= row.target else ", missed"),
        f"{ours['peak']:.0f} / {peak:.0f}",
        "" if row.tolerance is None else f"{gap:.1g}" + ("" if agrees else ", DISAGREE"),
    ]
    print("|", " | ".join(cells), "|", flush=True)
    for result in (result for part in parts for result in part):
        print(f"    {result['name']}: {result['seconds']:.3g} s", file=sys.stderr)
    return agrees


if __name__ == "__main__":
    rows = CPU_ROWS | (BF16_ROWS if HAS_BF16 else {})
    if unknown := set(sys.argv[1:]) - set(rows):
        sys.exit(f"No row {', '.join(unknown)}. The rows are {', '.join(rows)}.")
    print("| Work | tgo | Peer | Ratio | Target | Peak MB, tgo / peer | Largest gap |")
    print("|---|---|---|---|---|---|---|")
    agreed = [compare(name, rows[name]) for name in sys.argv[1:] or rows]
    sys.exit(not all(agreed))
