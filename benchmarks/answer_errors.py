"""Simulations with a known truth. Each returns, by answer, whether the answer was wrong."""

from functools import partial

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed
from scipy.special import ndtri

import tgo
from tgo.publish.layer_answers import EQUIVALENCE_MARGIN
from tgo.publish.ranking import bound_best_layer_difference
from tgo.publish.view import View

PROBE = {"metrics": ["probe_accuracy"]}


def get_answers(observation):
    return {answer["id"]: answer for answer in observation.findings["answers"]}


def has_value(answers, answer_id, field="value"):
    return answers.get(answer_id, {}).get(field) is not None


def draw_noise(rng, shape, groups=None):
    """Return unit-variance noise, half of which is shared within each of `groups`."""
    noise = rng.standard_normal(shape)
    return noise if groups is None else (noise + rng.standard_normal(shape)[groups]) / np.sqrt(2)


def simulate_noise(seed, group_size=1):
    rng, labels = np.random.default_rng(seed), np.arange(240) // 60
    groups = np.arange(240) // group_size if group_size > 1 else None
    layers = {f"block_{index:02}": draw_noise(rng, (240, 16), groups) for index in range(1, 13)}
    observation = tgo.observe(layers, labels, groups=groups, metrics=["probe_accuracy", "cka"])
    answers, points = get_answers(observation), observation.findings["turning_points"]
    return {
        "best_layer": has_value(answers, "best_layer"),
        "hardest_classes": has_value(answers, "hardest_classes", "at"),
        "suspects": observation.images.suspect.any(),
        "group_leakage": has_value(answers, "group_leakage"),
        "geometry_changes": points["geometry_changes"]["at"] is not None,
    }


def simulate_labels(seed, class_sizes, separation, flip_rate=0.0, group_size=1, last_spread=1):
    """The classes are symmetric, and a flipped label applies to a whole group."""
    rng, class_count = np.random.default_rng(seed), len(class_sizes)
    truth = np.repeat(np.arange(class_count), class_sizes)
    units = np.arange(len(truth)) // group_size
    groups = units if group_size > 1 else None
    features = draw_noise(rng, (len(truth), 16), groups)
    features[truth == class_count - 1] *= last_spread
    features += separation / np.sqrt(2) * np.eye(class_count, 16)[truth]
    flip_mask = (rng.random(len(truth)) < flip_rate)[units]
    labels = (truth + flip_mask * rng.integers(1, class_count, len(truth))[units]) % class_count
    observation = tgo.observe(features, labels, groups=groups, **PROBE)
    answers = get_answers(observation)
    count = answers["wrong_labels"]
    errors = {
        "wrong_labels": count["value"] is not None
        and not count["low"] <= flip_mask.sum() <= count["high"],
        "group_leakage": has_value(answers, "group_leakage"),
    }
    if not flip_rate:
        errors["suspects"] = observation.images.suspect.any()
    if not flip_rate and len(set(class_sizes)) == 1:
        errors["hardest_classes"] = has_value(answers, "hardest_classes", "at")
    return errors


def draw_layers(rng, labels, shared_noise, separations, groups=None):
    """Return layers that share most of their noise, as neighboring layers do."""
    signal = np.eye(2, shared_noise.shape[1])[labels] / np.sqrt(2)
    return {
        f"block_{index:02}": separation * signal
        + 0.95 * shared_noise
        + np.sqrt(1 - 0.95**2) * draw_noise(rng, shared_noise.shape, groups)
        for index, separation in enumerate(separations, 1)
    }


def simulate_earliest_layer(seed, sample_count):
    """Every layer but the last is worse by a little more than the margin."""
    rng, labels = np.random.default_rng(seed), np.arange(sample_count) % 2
    separations = 2 * ndtri([0.8 - 1.1 * EQUIVALENCE_MARGIN] * 5 + [0.8])
    layers = draw_layers(rng, labels, rng.standard_normal((sample_count, 8)), separations)
    answer = get_answers(tgo.observe(layers, labels, **PROBE)).get("earliest_layer", {})
    return {"earliest_layer": answer.get("at") not in (None, "block_06")}


def simulate_equal_backbones(seed, group_size=1):
    """One model has six layers that are as good as the other's best."""
    rng, labels = np.random.default_rng(seed), np.arange(400) // 200
    groups = np.arange(400) // group_size if group_size > 1 else None
    noise, options = draw_noise(rng, (400, 8), groups), PROBE | {"groups": groups}
    first, second = (
        View(
            tgo.observe(
                draw_layers(rng, labels, noise, separations, groups), labels, **options
            ).results
        )
        for separations in ([1.7] * 6, [0.5, 1.0, 1.7])
    )
    low, high = bound_best_layer_difference(first, second, "probe_accuracy")
    return {"compare": not low <= 0 <= high}


def simulate_flat_training(seed):
    """The features change at every checkpoint, and their quality does not."""
    rng, labels = np.random.default_rng(seed), np.arange(200) % 2
    checkpoints = draw_layers(rng, labels, rng.standard_normal((200, 8)), [1.7] * 5).values()
    inputs = torch.tensor(np.hstack(list(checkpoints)), dtype=torch.float32)
    model = torch.nn.Sequential(torch.nn.Linear(40, 8, bias=False).requires_grad_(False))
    recorder = tgo.Recorder(model, [(inputs, torch.tensor(labels))], ["0"], **PROBE)
    for weight in torch.eye(40).split(8):
        model[0].weight[:] = weight
        recorder.record()
    answers = get_answers(recorder.finish())
    change = answers["more_training"]
    return {
        "separated": has_value(answers, "separated"),
        "more_training": not change["low"] <= 0 <= change["high"],
    }


SIMULATIONS = {
    "Noise, 12 layers": simulate_noise,
    "Noise, 12 layers, groups of 6": partial(simulate_noise, group_size=6),
    "2 × 60, weak": partial(simulate_labels, class_sizes=(60, 60), separation=1.2),
    "4 × 150": partial(simulate_labels, class_sizes=(150,) * 4, separation=4),
    "4 × 20 groups of 6": partial(
        simulate_labels, class_sizes=(120,) * 4, separation=4, group_size=6
    ),
    "900 + 100": partial(simulate_labels, class_sizes=(900, 100), separation=4),
    "900 + 100 with twice the spread": partial(
        simulate_labels, class_sizes=(900, 100), separation=4, last_spread=2
    ),
    "2 × 1,000, weak, 20% flipped": partial(
        simulate_labels, class_sizes=(1000,) * 2, separation=1.5, flip_rate=0.2
    ),
    "4 × 300, 5% flipped": partial(
        simulate_labels, class_sizes=(300,) * 4, separation=5, flip_rate=0.05
    ),
    "4 × 100 groups of 4, 2% flipped": partial(
        simulate_labels, class_sizes=(400,) * 4, separation=6, flip_rate=0.02, group_size=4
    ),
    "6 layers, 100 images": partial(simulate_earliest_layer, sample_count=100),
    "6 layers, 2,000 images": partial(simulate_earliest_layer, sample_count=2000),
    "Two equally good backbones": simulate_equal_backbones,
    "The same, 10 groups of 40": partial(simulate_equal_backbones, group_size=40),
    "Training that changes nothing": simulate_flat_training,
}


def compute_error_rates(run_count, names=tuple(SIMULATIONS), worker_count=-1):
    """Return the fraction of runs with a wrong answer, by simulation and answer."""
    rates = {}
    for name in names:
        calls = (delayed(SIMULATIONS[name])(seed) for seed in range(run_count))
        rates[name] = pd.DataFrame(Parallel(worker_count)(calls)).mean()
    return pd.concat(rates).rename("wrong")
