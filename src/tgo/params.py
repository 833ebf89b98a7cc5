"""Reads validated sections of params.yaml. Each stage owns the schema of its section."""

from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from ruamel.yaml import YAML, YAMLError

from tgo.errors import TgoError

FILE = Path("params.yaml")


def read_params(path: Path = FILE) -> dict[str, Any]:
    # ruamel.yaml, because PyYAML reads the `1e-05` that `dvc exp run -S` writes as a string.
    try:
        document = YAML(typ="safe", pure=True).load(path.read_bytes())
    except YAMLError as error:
        raise TgoError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(document, dict):
        raise TgoError(f"{path} should hold sections such as `data:` and `model:`.")
    return document


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)
    key: ClassVar[str]

    @classmethod
    def load(cls) -> Self:
        return cls.parse(read_params().get(cls.key, {}))

    @classmethod
    def parse(cls, values: object) -> Self:
        """`values` is None for an empty section, which takes the defaults."""
        try:
            return cls.model_validate({} if values is None else values)
        except ValidationError as error:
            # A value that fits no branch of a union fails once for each; say it once.
            problems = dict.fromkeys(cls._explain(item, values) for item in error.errors())
            raise TgoError("\n".join(problems)) from None

    @classmethod
    def _explain(cls, error: Any, values: Any) -> str:
        keys = ", ".join(cls.model_fields)
        if error["type"] == "value_error":
            return str(error["ctx"]["error"])
        if not error["loc"]:
            return f"{cls.key} should be a section with the keys {keys}."
        name = error["loc"][0]
        if name not in cls.model_fields:
            return f"{cls.key}.{name} is not a parameter. The keys of {cls.key} are {keys}."
        valid = cls.model_fields[name].description or error["msg"].partition(" ")[2]
        return f"{cls.key}.{name} is {values[name]!r}, but {valid}."
