"""Edits a user's YAML file without losing its comments, quotes, anchors or indentation."""

import io
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import CommentMark
from ruamel.yaml.tokens import CommentToken

from tgo.errors import TgoError
from tgo.params import read_params
from tgo.project.files import encode_like, read_text

# Positions in ruamel.yaml's list of the comments of one key.
TRAILING_COMMENT_INDEX = 2


class YamlFile:
    """A mapping at `path`. Change `document` in place, then call `to_bytes`."""

    def __init__(self, path: Path) -> None:
        self.path, self._yaml = path, YAML()
        self._yaml.width, self._yaml.preserve_quotes = 4096, True
        self._yaml.representer.add_representer(
            type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
        )
        text = read_text(path)
        read_params(path)  # reports invalid YAML
        self.document: CommentedMap = self._yaml.load(text)
        for value in self.document.values():  # ruamel.yaml drops an anchor that has no alias
            if isinstance(value, CommentedMap) and value.anchor.value:
                value.anchor.always_dump = True
        blocks = (v for v in self.document.values() if isinstance(v, CommentedMap) and v)
        # The column of a key, because that of a block is its anchor's, if it has one.
        positions = (b.lc.data.values() for b in blocks if b.lc.data and not b.fa.flow_style())
        indent = next((column for keys in positions for _, column, *_ in keys), 0) or 2
        self._yaml.indent(mapping=indent, sequence=indent + 2, offset=indent)
        self._block_keys = re.findall(r"(?m)^([^\s#].*?:)[ \t]*(?:#.*)?$", text)
        self._unchanged_text = self._to_text()

    def to_bytes(self) -> bytes:
        """Return the file's new content: its present bytes if `document` has not changed."""
        text = self._to_text()
        return (
            self.path.read_bytes() if text == self._unchanged_text else encode_like(text, self.path)
        )

    def get_section(self, key: str) -> CommentedMap:
        """Return the top-level mapping `key`, which is created if it is missing or empty."""
        if self.document.get(key) is None:
            self.document[key] = CommentedMap()
        if not isinstance(section := self.document[key], CommentedMap):
            raise TgoError(f"{self.path}: {key} is {section!r}, but should be a section of keys.")
        return section

    def _to_text(self) -> str:
        self._yaml.dump(self.document, stream := io.StringIO())
        text = stream.getvalue()
        for key in self._block_keys:  # an empty section stays `key:`, so that keys can follow
            text = re.sub(rf"(?m)^({re.escape(key)}) null\b", r"\1", text)
        return text


def set_value(mapping: CommentedMap, key: str, value: Any) -> None:
    """Set `mapping[key]`. A list is written on one line."""
    if isinstance(value, list):
        value = CommentedSeq(value)
        value.fa.set_flow_style()
    mapping[key] = value


def append_key(mapping: CommentedMap, key: str, value: Any, template: CommentedMap) -> None:
    """Add `key` at the end of `mapping`, with the end-of-line comment that it has in `template`."""
    # ruamel.yaml attaches the lines that follow a mapping to its last key. They move to `key`.
    following_lines = ""
    if mapping and (last_token := _get_comment(mapping, list(mapping)[-1])):
        own_comment, _, following_lines = last_token.value.partition("\n")
        last_token.value = own_comment + "\n"
    set_value(mapping, key, value)
    if mapping.fa.flow_style():
        return
    token = _get_comment(template, key)
    comment, column = (token.value.partition("\n")[0], token.column) if token else ("", 0)
    if comment or following_lines:
        new_token = CommentToken(f"{comment}\n{following_lines}", CommentMark(column))
        mapping.ca.items[key] = [None, None, new_token, None]


def _get_comment(mapping: CommentedMap, key: Any) -> Any:
    return mapping.ca.items.get(key, [None] * 4)[TRAILING_COMMENT_INDEX]
