"""Puts checkpoints that were trained elsewhere in order, and says when each was saved."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from natsort import natsorted

from tgo.adapters.torch_files import read_tensors
from tgo.console import say
from tgo.errors import TgoError, listing
from tgo.formats.manifest import Time

SUFFIXES = (".safetensors", ".pth", ".pt", ".ckpt", ".pth.tar", ".bin")
# A marked number is trusted first. Otherwise only one number in the names may vary.
COUNTERS = {
    "Epoch": r"(?<![a-z])(?:epoch|ep|(?<!\d)e)[\W_]?(\d+)",
    "Step": r"(?:steps?|iter(?:ation)?)[\W_]?(\d+)",
    "Checkpoint": r"(?<![\d.])\d+(?!\.?\d)",
}
LONE_NUMBER = r"(?:checkpoint|ckpt)[\W_]?(\d+)|^(\d+)\."  # and not the 50 of resnet50.pth
FROM_ZERO = r"epoch=\d|^checkpoint-\d+\.pth\.tar$"  # Lightning's and timm's names
LIGHTNING = "pytorch-lightning_version"
STEP_KEYS = ("global_step", "step", "iteration")


class Series(NamedTuple):
    paths: list[Path]
    times: list[Time]
    label: str  # what the times count


def list_checkpoints(path: Path) -> Series:
    if not path.exists():
        raise TgoError(f"{path} does not exist.")
    found = [] if path.is_file() else natsorted(filter(_is_checkpoint, path.iterdir()))
    folders = [item for item in found if item.is_dir()]
    if path.is_file() or (is_transformers_folder(path) and not folders):
        return _timed([path], *_lone_number(path))
    if not found:
        raise TgoError(
            f"{path} has no checkpoint folder, and no file ending in {listing(SUFFIXES)}."
        )
    if beside := [item.name for item in found if folders and item not in folders]:
        say(f"Left out, as not in the numbered series: {listing(beside)}")
    if len(found := folders or found) == 1:
        return _timed(found, *_lone_number(found[0]))

    chosen = _longest_series(found)
    for label, pattern in COUNTERS.items():
        matches = [re.findall(pattern, file.name, re.IGNORECASE) for file in chosen]
        columns = [c for c in zip(*matches, strict=False) if len(set(map(int, c))) == len(chosen)]
        if len(columns) == 1:
            if skipped := [file.name for file in found if file not in chosen]:
                say(f"Left out, as not in the numbered series: {listing(skipped)}")
            numbers, paths = zip(
                *sorted(zip(map(int, columns[0]), chosen, strict=True)), strict=True
            )
            return _timed(list(paths), list(numbers), label)
    raise TgoError(
        f"The names in {path} give no clear order: {listing(file.name for file in found)}. Each "
        "needs a number of its own, as in epoch_010.pth."
    )


def is_transformers_folder(path: Path) -> bool:
    config = path / "config.json"
    return config.is_file() and b'"model_type"' in config.read_bytes()


def _is_checkpoint(path: Path) -> bool:
    is_file = path.name.lower().endswith(SUFFIXES) and path.is_file()
    return (is_file or is_transformers_folder(path)) and not path.name.startswith(".")


def _longest_series(files: list[Path]) -> list[Path]:
    """Names alike but for their numbers make a series; best.pth and last.ckpt stand outside it."""
    series: dict[str, list[Path]] = {}
    for file in files:
        series.setdefault(re.sub(r"\d+", "#", file.stem.lower()), []).append(file)
    numbered = [group for shape, group in series.items() if "#" in shape]
    long = [group for group in numbered if len(group) > 1]
    return [file for group in (long if len(long) == 1 else numbered) for file in group]


def _lone_number(path: Path) -> tuple[list[int | None], str]:
    for label, pattern in (COUNTERS | {"Checkpoint": LONE_NUMBER}).items():
        if match := re.search(pattern, path.name, re.IGNORECASE):
            return [int(match[match.lastindex or 0])], label
    return [None], "Checkpoint"


def _timed(paths: list[Path], numbers: Sequence[int | None], counted: str) -> Series:
    """In epochs if each checkpoint has its own, or else in steps, or else just by number."""
    known = [_when(path, number, counted) for path, number in zip(paths, numbers, strict=True)]
    epochs, steps = (
        column if _are_distinct(column) else None for column in zip(*known, strict=True)
    )
    label = "Epoch" if epochs else "Step" if steps else "Checkpoint"
    pairs = zip(epochs or [None] * len(paths), steps or numbers, strict=True)
    return Series(paths, [Time(epoch=epoch, step=step or 0) for epoch, step in pairs], label)


def _when(path: Path, number: int | None, counted: str) -> tuple[float | None, int | None]:
    """The epochs and steps that had been trained, by the file's notes and its name.

    timm, torchvision, MAE and Lightning call the first epoch 0, and save once it is over.
    """
    notes = _notes(path)
    step = next((notes[key] for key in STEP_KEYS if isinstance(notes.get(key), int)), None)
    if step is None and (counted == "Step" or path.is_dir()):
        step = number
    stored = notes["epoch"] if isinstance(notes.get("epoch"), int | float) else None
    by_timm_or_lightning = {"arch", "version"} <= notes.keys() or LIGHTNING in notes
    by_mae = re.fullmatch(r"checkpoint-\d+\.pth", path.name) and stored == number
    by_torchvision = {"model", "lr_scheduler", "args"} <= notes.keys()
    if stored is not None and (by_timm_or_lightning or by_mae or by_torchvision):
        return stored + 1, step
    if number is not None and counted != "Step" and re.search(FROM_ZERO, path.name):
        return number + 1, step
    # Where the name and the file differ, one of them counts from zero.
    said = [n for n in (stored, number if counted == "Epoch" else None) if n is not None]
    return max(said, default=None), step


def _notes(path: Path) -> Mapping[str, Any]:
    """What a trainer stored beside the weights."""
    if path.is_dir():
        state = path / "trainer_state.json"
        return json.loads(state.read_bytes()) if state.exists() else {}
    content = {} if path.suffix == ".safetensors" else read_tensors(path)
    return content if isinstance(content, Mapping) else {}


def _are_distinct(values: Sequence[object]) -> bool:
    return None not in values and len(set(values)) == len(values)
