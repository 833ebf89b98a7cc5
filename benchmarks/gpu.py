"""Times tgo on a CUDA device beside its peers: python benchmarks/gpu.py [GROUP…]

The group `curvature` needs `pip install ".[dev,peers]"`. Each time is the best of several runs
after a warm-up run, unless the row says that it includes the start.
"""

import sys
import time
from functools import partial

import dynamics_work
import model_work
import numpy as np
import torch

import tgo
from features import make_layers
from tgo.compute import granted_cores

CHECKPOINT_COUNT = 4
# sample_count, layer_count, feature_count, class_count
GEOMETRY_SIZES = [(1500, 13, 384, 100), (5000, 13, 384, 100), (20_000, 1, 384, 100)]
GEOMETRY_SIZES += [(50_000, 1, 64, 10), (50_000, 1, 1024, 1000)]
IMAGENET_SIZE = (1_281_167, 768, 1000)


def measure_seconds(work_fn, run_count=2):
    """Return the best time of `run_count` runs after a warm-up, and the last result."""
    work_fn()
    durations = []
    for _ in range(run_count):
        start = time.perf_counter()
        result = work_fn()  # it is on the host, so the device has finished
        durations.append(time.perf_counter() - start)
    return min(durations), result


def print_row(work, peer, seconds, peer_seconds, target, note=""):
    ratio = peer_seconds / seconds
    verdict = "" if target is None else f"{target:g}×" + ("" if ratio >= target else ", missed")
    cells = [
        work,
        peer,
        f"{seconds:.3g} s",
        f"{peer_seconds:.3g} s",
        f"{ratio:.3g}×",
        verdict,
        note,
    ]
    print("|", " | ".join(cells), "|", flush=True)


def time_plain_loop(preset):
    """Return the time of an epoch with the best worker count, and that count."""
    worker_counts = {granted_cores() // divisor for divisor in (4, 2, 1)}
    return min(
        (measure_seconds(model_work.plain_training(preset, "bf16", count), 1)[0], count)
        for count in worker_counts
    )


def benchmark_training(preset, target):
    plain_seconds, worker_count = time_plain_loop(preset)
    peer = f"A plain timm loop, {worker_count} workers"
    images, _, recipe = model_work.setting(preset)
    step_count = len(images.train) // recipe.get("batch_size", 64)
    modes = {"eager": (False, False), "captured": (False, True)}
    modes |= {"compiled and captured": (True, True)} if preset == "paper" else {}
    for mode, options in modes.items():
        start = time.perf_counter()
        seconds, _ = measure_seconds(model_work.training(preset, "bf16", *options))
        note = f"{1e3 * seconds / step_count:.2f} ms per step"
        note += f"; {time.perf_counter() - start:.0f} s with the start"
        mode_target = target if mode == list(modes)[-1] else None
        print_row(f"train, {preset}, {mode}", peer, seconds, plain_seconds, mode_target, note)
    if preset == "paper":
        compiled_fn = model_work.plain_training(preset, "bf16", worker_count, "reduce-overhead")
        peer_seconds, _ = measure_seconds(compiled_fn)
        print_row("The same", "That loop with reduce-overhead", seconds, peer_seconds, 1)


def benchmark_extraction():
    peer_seconds, expected = measure_seconds(model_work.bare_forward())
    for name, has_statistics, target in (("pooled features", False, 0.95), ("default", True, 0.7)):
        work_fn = model_work.extraction(has_statistics, has_statistics, CHECKPOINT_COUNT)
        seconds, actual = measure_seconds(work_fn, 1)
        note = f"largest difference {np.abs(actual - expected).max():.1g}"
        peer = "The bare forward pass"
        print_row(f"extract, {name}", peer, seconds / CHECKPOINT_COUNT, peer_seconds, target, note)


def benchmark_curvature():
    for work in ("products", "top"):
        seconds, actual = measure_seconds(dynamics_work.ours(work), 5)
        peer_fns = (dynamics_work.by_curvlinops, dynamics_work.by_pyhessian)
        peer_results = [(*measure_seconds(fn(work), 5), fn.__name__) for fn in peer_fns]
        peer_seconds, expected, peer = min(peer_results, key=lambda result: result[0])
        note = f"relative difference {np.abs(np.divide(actual, expected) - 1).max():.1g}"
        print_row(f"Hessian, {work}", peer, seconds, peer_seconds, 2, note)


def benchmark_geometry():
    for size in GEOMETRY_SIZES:
        layers, labels = make_layers(*size)
        (seconds, actual), (peer_seconds, expected) = (
            measure_seconds(partial(tgo.observe, layers, labels, device=device), 1)
            for device in ("cuda", "cpu")
        )
        errors = (actual.table.value / expected.table.value - 1).abs()
        is_float32 = expected.table.metric.isin(["cka", "svcca"])
        note = f"float64 values differ by {errors[~is_float32].max():.1g}"
        work = "tgo.observe, {1} × {0:,} × {2:,}, {3:,} classes".format(*size)
        target = 10 if size == GEOMETRY_SIZES[-1] else None
        print_row(work, f"{granted_cores()} cores", seconds, peer_seconds, target, note)


def benchmark_scale():
    """Features as in `make_layers`, drawn on the GPU, in classes of unequal sizes as ImageNet's."""
    sample_count, feature_count, class_count = IMAGENET_SIZE
    rng = np.random.default_rng(0)
    weights = np.where(rng.random(class_count) < 0.9, 1300, rng.integers(732, 1300, class_count))
    labels = rng.choice(class_count, sample_count, p=weights / weights.sum())
    torch.manual_seed(0)
    features = torch.randn(sample_count, feature_count, device="cuda")
    features += 0.35 * torch.randn(class_count, feature_count, device="cuda")[labels]
    features *= torch.arange(1, feature_count + 1, device="cuda") ** -0.6
    features = features.cpu().numpy()
    torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    table = tgo.observe(features, labels, device="cuda").table
    print(
        f"tgo.observe, {sample_count:,} × {feature_count}: {time.perf_counter() - start:.0f} s "
        f"(target: 300 s), {torch.cuda.max_memory_allocated() / 1e9:.0f} GB on the GPU, "
        f"{table.value.count()} of {len(table)} metrics defined"
    )


GROUPS = {
    "train-paper": partial(benchmark_training, "paper", 3),
    "train-default": partial(benchmark_training, "default", 5),
    "extract": benchmark_extraction,
    "curvature": benchmark_curvature,
    "geometry": benchmark_geometry,
    "scale": benchmark_scale,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(GROUPS):
        sys.exit(f"No group {', '.join(unknown)}. The groups are {', '.join(GROUPS)}.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {granted_cores()} cores")
    print("| Work | Beside | tgo | Peer | Ratio | Target | Note |\n|---|---|---|---|---|---|---|")
    for group in sys.argv[1:] or GROUPS:
        GROUPS[group]()
