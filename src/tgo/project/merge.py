"""Adds what a newer tgo needs to the files that a user edits, and keeps what they hold."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ruamel.yaml.comments import CommentedSeq

from tgo.errors import TgoError
from tgo.launch.check import SECTIONS
from tgo.project.files import encode_like, read_text
from tgo.project.template import TEMPLATE
from tgo.project.yaml_file import YamlFile, append_key


def merge_params(path: Path) -> bytes:
    """Return params.yaml with each missing section and key at its default."""
    params_file, template = YamlFile(path), YamlFile(TEMPLATE / "params.yaml")
    for section_key, schema in SECTIONS.items():
        section = params_file.get_section(section_key)
        for key, value in schema.parse({}).model_dump().items():
            if key not in section:
                append_key(section, key, value, template.get_section(section_key))
    return params_file.to_bytes()


def merge_pipeline(path: Path, exists_fn: Callable[[str], bool]) -> bytes:
    """Return dvc.yaml with tgo's missing stages, dependencies, outputs and plots.

    Args:
        path: The user's dvc.yaml.
        exists_fn: Whether a path will exist after the upgrade. tgo's stages lose their
            dependencies in `src/tgo` that will not.
    """
    pipeline_file, template = YamlFile(path), YamlFile(TEMPLATE / "dvc.yaml").document
    stages = pipeline_file.get_section("stages")
    for name, template_stage in template["stages"].items():
        stage = stages.setdefault(name, template_stage)
        if not isinstance(stage, dict) or "run.py" not in str(stage.get("cmd")):
            raise TgoError(f"{path} has a stage of yours named {name}, as tgo does. Rename it.")
        for field, entries in template_stage.items():
            if isinstance(entries, list):
                _add_missing_entries(stage, field, entries, path)
        dependencies = stage["deps"]
        for index, dependency in reversed(list(enumerate(dependencies))):
            is_literal_source_path = re.fullmatch(r"src/tgo/[\w./]+", str(dependency))
            if is_literal_source_path and not exists_fn(dependency):
                del dependencies[index]
    _add_missing_entries(pipeline_file.document, "plots", template["plots"], path)
    return pipeline_file.to_bytes()


def merge_lines(path: Path) -> bytes:
    """Return an ignore file with the template's missing lines appended."""
    lines = read_text(path).splitlines() if path.exists() else []
    missing = [line for line in read_text(TEMPLATE / path.name).splitlines() if line not in lines]
    return encode_like("\n".join([*lines, *missing, ""]), path) if missing else path.read_bytes()


def _add_missing_entries(mapping: dict[str, Any], key: str, entries: list[Any], path: Path) -> None:
    if mapping.get(key) is None:
        mapping[key] = CommentedSeq()
    if not isinstance(existing := mapping[key], list):
        raise TgoError(f"{path}: {key} is {existing!r}, but should be a list.")
    index = 0
    for entry in entries:
        names = [_get_entry_name(item) for item in existing]
        if _get_entry_name(entry) in names:
            index = names.index(_get_entry_name(entry)) + 1
        else:
            existing.insert(index, entry)
            index += 1


def _get_entry_name(entry: object) -> object:
    """DVC writes an entry as a path, or as a mapping from the path to its options."""
    return next(iter(entry), None) if isinstance(entry, dict) else entry
