"""Validates all of params.yaml, so that a slip in the last section shows before training."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from tgo.compute import ComputeParams
from tgo.dynamics.params import DynamicsParams
from tgo.errors import TgoError
from tgo.extract.params import ExtractParams
from tgo.geometry.registry import select
from tgo.measure import own_metrics
from tgo.measure.params import MeasureParams
from tgo.models.params import OWN_VIT, ModelParams
from tgo.params import Section
from tgo.prepare.params import DataParams
from tgo.publish.params import PublishParams
from tgo.train.params import TrainParams

SECTIONS: dict[str, type[Section]] = {
    section.key: section
    for section in (
        DataParams,
        ModelParams,
        TrainParams,
        ExtractParams,
        DynamicsParams,
        MeasureParams,
        PublishParams,
        ComputeParams,
    )
}


def check_params(document: Mapping[str, Any], ask_timm: bool = False) -> None:
    # Other top-level keys are the user's, unless one is a misspelling of a missing section.
    missing_sections = [key for key in SECTIONS if key not in document]
    problems = [
        f"{key} is not a section. Did you mean {section}?"
        for key in document
        if key not in SECTIONS
        for section in get_close_matches(str(key), missing_sections, n=1, cutoff=0.8)
    ]
    parsed: dict[str, Any] = {}
    for key, section in SECTIONS.items():
        try:
            parsed[key] = section.parse(document.get(key, {}))
        except TgoError as error:
            problems.append(str(error))
    if problems:
        raise TgoError("\n".join(problems))
    if (parsed["measure"].probe_fit == "train" or parsed["measure"].train_too) and not parsed[
        "extract"
    ].train_images:
        raise TgoError(
            "measure.probe_fit or train_too needs training images, and none are extracted. "
            "Set extract.train_images, for example to 10000."
        )
    if names := parsed["measure"].metrics:
        if own_metrics.FOLDER.exists():
            own_metrics.load_own_metrics(own_metrics.FOLDER)
        select(names)
    processes = parsed["compute"].spread().processes * parsed["compute"].spread().nodes
    if parsed["train"].batch_size < processes:
        raise TgoError(
            f"train.batch_size is {parsed['train'].batch_size}, but should be at least "
            f"{processes}: it is shared among all the processes."
        )
    if ask_timm and parsed["model"].name != OWN_VIT:
        from tgo.models.spec import resolve

        resolve(parsed["model"])
