"""What the metrics of this folder are. It imports no torch, so names are checked at once."""

from typing import Any

from tgo.formats.metric_info import POSITIVE, MetricInfo


def _info(label: str, about: str, **more: Any) -> MetricInfo:
    return MetricInfo(label=label, about=about, shape="model", **more)


GRADIENTS = {
    "gradient_snr": _info(
        "Gradient signal to noise",
        "The squared length of the images' mean gradient over their variance. Pure noise gives 0.",
        explains=True,
    ),
    "gradient_within": _info(
        "Gradient agreement within classes",
        "The mean cosine between the gradients of two images of one class.",
        bounds=(-1, 1),
        explains=True,
    ),
    "gradient_between": _info(
        "Gradient agreement between classes",
        "The mean cosine between the gradients of two images of different classes.",
        bounds=(-1, 1),
        explains=True,
    ),
    "gradient_participation_ratio": _info(
        "Gradient participation ratio",
        "Over how many directions the images' gradients spread.",
        bounds=POSITIVE,
        explains=True,
    ),
}
OTHERS = {
    "fisher_trace": _info(
        "Fisher trace",
        "How much the model's own predictions move with its weights: the mean squared gradient for "
        "labels drawn from the model.",
        bounds=POSITIVE,
        explains=True,
    ),
    "head_importance": _info(
        "Head importance",
        "How much an image's loss moves when one attention head is turned down.",
        bounds=POSITIVE,
        matrix="heads",
        source="Michel, Levy and Neubig, 2019",
    ),
    "weight_change": _info(
        "Weight change",
        "How far the weights moved since the checkpoint before, relative to their length then.",
        bounds=POSITIVE,
    ),
    "loss_barrier": _info(
        "Loss barrier",
        "How far the loss rises above a straight line on the way from the checkpoint before. Below "
        "zero, the way leads through a valley.",
    ),
    "hessian_top": _info(
        "Largest Hessian eigenvalue",
        "The curvature of the loss in its steepest direction. It changes with the weights' scale, "
        "and few images inflate it.",
        explains=True,
    ),
    "hessian_bottom": _info(
        "Lowest Hessian eigenvalue",
        "The most negative curvature that a longer Lanczos run finds. The same run gives the "
        "spectrum.",
    ),
    "hessian_trace": _info(
        "Hessian trace", "The curvature of the loss, summed over all directions.", explains=True
    ),
    "sharpness": _info(
        "Sharpness",
        "How much the loss rises when each weight is shaken in proportion to its size.",
        explains=True,
    ),
}
METRICS = GRADIENTS | OTHERS
