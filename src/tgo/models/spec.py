"""From the `model` section to a spec, and from a spec to a timm model."""

import difflib
from typing import Any

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, resolve_data_config

from tgo.errors import TgoError, listing
from tgo.formats.checkpoints import Spec
from tgo.models.params import OWN_VIT, OWN_VIT_IMAGE_SIZE, ModelParams


def resolve(params: ModelParams, classes: int | None = None, published: bool = False) -> Spec:
    """`published` asks for the preprocessing that timm lists, as pretrained weights always do."""
    options: dict[str, Any] = {} if classes is None else {"num_classes": classes}
    theirs: dict[str, Any] = {}
    if params.name == OWN_VIT:
        name, size = "vit_small_patch16_224", params.image_size or OWN_VIT_IMAGE_SIZE
        options |= {
            "img_size": size,
            "patch_size": params.patch,
            "embed_dim": params.width,
            "depth": params.depth,
            "num_heads": params.heads,
        }
    else:
        name, config = params.name, _timm_config(params)
        size = params.image_size or config.input_size[-1]
        if config.fixed_input_size and size != config.input_size[-1]:
            options["img_size"] = size
        if params.pretrained or published:
            theirs = resolve_data_config(pretrained_cfg=config.to_dict())
    return Spec(
        name=name,
        options=options,
        image_size=size,
        resize=int(size / theirs.get("crop_pct", params.crop)),
        crop_mode=theirs.get("crop_mode", "center"),
        interpolation=theirs.get("interpolation", "bicubic"),
        mean=list(theirs.get("mean", IMAGENET_DEFAULT_MEAN)),
        std=list(theirs.get("std", IMAGENET_DEFAULT_STD)),
    )


def build(spec: Spec, pretrained: bool = False, drop_path: float = 0.0) -> Any:
    options: dict[str, Any] = spec.options | ({"drop_path_rate": drop_path} if drop_path else {})
    try:
        model = timm.create_model(spec.name, pretrained=pretrained, **options)
    except Exception as error:  # timm and the hub's client raise many kinds
        if "drop_path_rate" in str(error):
            raise TgoError(f"{spec.name} has no drop path. Set train.drop_path=0.") from None
        raise TgoError(f"model.name: {spec.name} could not be loaded: {error}") from error
    try:
        with torch.no_grad():
            model.eval()(torch.zeros(1, 3, spec.image_size, spec.image_size))
    except (AssertionError, RuntimeError) as error:
        raise TgoError(
            f"model.image_size is {spec.image_size}, which {spec.name} cannot take: {error}"
        ) from None
    return model


def _timm_config(params: ModelParams) -> Any:
    architecture = params.name.partition(".")[0]
    try:
        config = timm.get_pretrained_cfg(params.name) if timm.is_model(architecture) else None
    except RuntimeError:  # an unknown tag
        config = None
    if config is None:
        known = timm.list_models() + timm.list_pretrained(f"{architecture}.*")
        close = difflib.get_close_matches(params.name, known, 5, 0.5)
        raise TgoError(
            f"model.name is {params.name!r}, but should be {OWN_VIT} or a timm model"
            + (f", such as {listing(close)}." if close else " (see timm.list_models()).")
        )
    if params.pretrained and not config.has_weights:
        raise TgoError(f"model.pretrained is true, but timm has no weights for {params.name}.")
    return config
