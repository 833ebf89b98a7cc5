"""A model that the command is given by name, with its preprocessing and its checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydantic import JsonValue

from tgo.adapters.series import Series, is_transformers_folder, list_checkpoints
from tgo.adapters.weights import find_weights, fit_head, load_weights
from tgo.console import say
from tgo.errors import TgoError, listing
from tgo.formats.manifest import ONCE
from tgo.models.params import ModelParams
from tgo.models.preprocessing import Preprocessing, of_spec
from tgo.models.spec import build, resolve

PRETRAINED = Series([], [ONCE], "Epoch")


@dataclass(frozen=True)
class Request:
    """What the user said of the model. None leaves a choice to the model itself."""

    name: str
    checkpoints: Path | None = None
    weights: str | None = None
    image_size: int | None = None
    crop: float | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    options: dict[str, Any] = field(default_factory=dict)
    from_scratch: bool = False


@dataclass(frozen=True)
class Named:
    model: Any
    preprocessing: Preprocessing
    series: Series
    load: Callable[[int], None]  # puts one checkpoint's weights into the model
    params: dict[str, JsonValue]


def open_model(request: Request) -> Named:
    """timm's names have no slash, and transformers' are OWNER/NAME or a folder."""
    name = request.name.removeprefix("timm/")
    is_transformers = "/" in name or Path(name).is_dir()
    named = _transformers_model(request) if is_transformers else _timm_model(name, request)
    say(f"Preprocessing: {named.preprocessing.about}")
    return replace(named, params=named.params | {"from_scratch": request.from_scratch})


def _timm_model(name: str, request: Request) -> Named:
    if request.options and not request.checkpoints:
        raise TgoError("--option would alter a pretrained model. It needs --checkpoints.")
    pretrained = not request.checkpoints
    params = {"name": name, "pretrained": pretrained, "image_size": request.image_size}
    spec = resolve(ModelParams.parse(params), published=True)
    spec = spec.replace(
        options=spec.options | request.options,
        resize=int(spec.image_size / request.crop) if request.crop else spec.resize,
        mean=list(request.mean or spec.mean),
        std=list(request.std or spec.std),
    )
    series = list_checkpoints(request.checkpoints) if request.checkpoints else PRETRAINED
    model = build(spec, pretrained)
    if series.paths:
        fit_head(model, find_weights(series.paths[0], model, request.weights).weights)
    load = _loader(model, series, request.weights)
    return Named(model, of_spec(spec), series, load, spec.model_dump() | _weights_used(series))


def _transformers_model(request: Request) -> Named:
    if request.image_size or request.crop or request.options:
        raise TgoError(
            "--image-size, --crop and --option are for timm's models. One of transformers has "
            "them in its config.json and preprocessor_config.json."
        )
    folder = Path(request.name)
    source = request.checkpoints or (folder if folder.is_dir() else None)
    series = list_checkpoints(source) if source else PRETRAINED
    first = series.paths[0] if series.paths and series.paths[0].is_dir() else request.name
    model = _from_pretrained(str(first))
    homes = [str(first), *([str(source)] if source else []), request.name]
    preprocessing = _processor(homes, request)
    load = _loader(model, series, request.weights)
    params: dict[str, JsonValue] = {"name": request.name, "preprocessing": preprocessing.about}
    return Named(model, preprocessing, series, load, params | _weights_used(series))


def _loader(model: Any, series: Series, choice: str | None) -> Callable[[int], None]:
    said = set()

    def load(index: int) -> None:
        if not series.paths:
            return
        if (path := series.paths[index]).is_dir():
            if not is_transformers_folder(path) or not hasattr(model, "config"):
                raise TgoError(f"{path} is a checkpoint of transformers. Give it as the model.")
            load_weights(model, _from_pretrained(str(path)).state_dict(), path)
            return
        found = find_weights(path, model, choice)
        unused = load_weights(model, found.weights, path)
        message = f"Weights: {found.name}" + (f", without {listing(unused)}." if unused else ".")
        if found.others:
            message += f" The file also has {listing(found.others)}; choose with --weights."
        if message not in said:
            said.add(message)
            say(message)

    return load


def _weights_used(series: Series) -> dict[str, JsonValue]:
    names: list[JsonValue] = [path.name for path in series.paths]
    return {"weights": names or "pretrained"}


def _from_pretrained(name: str) -> Any:
    """As the class that saved it, so that no weight is left out or made up."""
    try:
        import transformers
    except ImportError:
        raise TgoError(f"{name} needs transformers: pip install transformers") from None
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        kind = getattr(transformers, (config.architectures or [""])[0], transformers.AutoModel)
        model, report = kind.from_pretrained(name, output_loading_info=True, dtype="float32")
    except Exception as error:  # transformers and the hub's client raise many kinds
        raise TgoError(f"{name} could not be loaded by transformers: {error}") from None
    if missing := [key for key in report["missing_keys"] if "pooler" not in key]:
        raise TgoError(f"{name} lacks the weights {listing(missing, 4)}.")
    return model


def _processor(homes: list[str], request: Request) -> Preprocessing:
    from transformers import AutoImageProcessor

    saved = [
        h for h in homes if not Path(h).exists() or any(Path(h).glob("*processor_config.json"))
    ]
    try:
        processor = AutoImageProcessor.from_pretrained(saved[0], trust_remote_code=False)
    except IndexError, OSError, ValueError:
        raise TgoError(
            f"{request.name} has no image processor, so its preprocessing is unknown. Name the "
            "model that it was trained from, and give the folder as --checkpoints."
        ) from None
    # Its factor and offset, as a mean and deviation on the scale from 0 to 1.
    unit = 255 * (processor.rescale_factor if processor.do_rescale else 1)
    normalised = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    mean, std = ((np.broadcast_to(values, 3) / unit).round(8).tolist() for values in normalised)
    if getattr(processor, "rescale_offset", False) or getattr(processor, "include_top", False):
        raise TgoError(f"tgo cannot repeat the rescaling of {type(processor).__name__}.")
    mean, std = list(request.mean or mean), list(request.std or std)
    about = f"{type(processor).__name__} of {saved[0]}, mean {mean}, std {std}"
    return Preprocessing(partial(_fit, processor), mean, std, about)


def _fit(processor: Any, image: Image.Image) -> np.ndarray:
    fitted = processor(image, do_rescale=False, do_normalize=False, return_tensors="np")
    return np.asarray(fitted["pixel_values"][0].transpose(1, 2, 0).round(), np.uint8)
