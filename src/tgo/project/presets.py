"""Applies a preset to params.yaml and keeps the file's comments."""

import json
from pathlib import Path
from typing import Any

from tgo.errors import TgoError, listing
from tgo.launch.check import SECTIONS, check_params
from tgo.params import read_params
from tgo.project.files import apply_changes
from tgo.project.yaml_file import YamlFile, set_value

ABOUT_THE_SOURCE = ("source", "classes", "label_columns", "group_column", "layout")
PRESETS = Path(__file__).with_name("presets.yaml")


def apply_preset(
    name: str, file: Path, source: str | None = None, classes: list[str] | None = None
) -> tuple[Path | None, list[str]]:
    """Write a preset to `file`. Return the backup directory, if any, and the replaced values."""
    content, replaced_values = render_preset(name, file, source, classes)
    return apply_changes(file.parent, {file.name: content}, "before-preset-"), replaced_values


def render_preset(
    name: str, file: Path, source: str | None = None, classes: list[str] | None = None
) -> tuple[bytes, list[str]]:
    """Set every parameter but those that describe the machine or the user's own images.

    Returns:
        The new content of `file`, and a line for each replaced value that was not the default.
    """
    presets = read_params(PRESETS)
    if name not in presets:
        raise TgoError(f"There is no preset {name!r}. Choose from {listing(presets)}.")
    if not file.exists():
        raise TgoError(f"There is no {file} here. Make an experiment repo with `tgo init DIR`.")
    wanted: dict[str, Any] = {
        key: section.parse(presets[name].get(key, {})).model_dump()
        for key, section in SECTIONS.items()
        if key != "compute"
    }
    params_file = YamlFile(file)
    own = params_file.get_section("data")
    if source is None and not str(own.get("source", "builtin/")).startswith("builtin/"):
        wanted["data"] |= {key: own[key] for key in ABOUT_THE_SOURCE if key in own}
    elif source is None and name == "paper":
        raise TgoError("The paper preset needs images: give --source with an ImageNet folder.")
    elif source is None and "source" not in presets[name].get("data", {}) and "source" in own:
        wanted["data"]["source"] = own["source"]
    given = {"source": source, "classes": classes}
    wanted["data"] |= {key: value for key, value in given.items() if value}
    check_params(wanted)
    replaced_values = []
    for section_key, values in wanted.items():
        section, defaults = params_file.get_section(section_key), SECTIONS[section_key].parse({})
        for key, value in values.items():
            if key in section and section[key] == value:
                continue
            if key in section and section[key] != getattr(defaults, key):
                old, new = (json.dumps(item, default=str) for item in (section[key], value))
                replaced_values.append(f"{section_key}.{key}: {old} -> {new}")
            set_value(section, key, value)
    return params_file.to_bytes(), replaced_values
