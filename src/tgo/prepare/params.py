"""The `data` section."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field, NonNegativeInt

from tgo.limits import LIMITS
from tgo.params import Section

if TYPE_CHECKING:
    from tgo.sources.listing import Listing


class DataParams(Section):
    key = "data"

    source: str = Field("builtin/fashion-mnist-sample", min_length=1)
    classes: list[str | int] | None = Field(
        None, min_length=2, description="should be null or a list of two or more class names"
    )
    label_columns: list[str] | None = Field(
        None, min_length=1, description="should be null or a list of a table's columns"
    )
    group_column: str = Field(
        "auto", min_length=1, description="should be auto, none or the name of a table's column"
    )
    layout: Literal["auto", "folders"] = "auto"
    held_out: float = Field(0.2, gt=0, lt=1)
    max_size: int = Field(256, ge=8, le=2048)
    sample: int = Field(2000, ge=1, le=LIMITS["images"])
    balanced: bool = True
    label_noise: float = Field(0.0, ge=0, le=1)
    seed: NonNegativeInt = 0

    def listing(self) -> Listing:
        from tgo.sources.listing import list_source

        return list_source(
            self.source, self.classes, self.label_columns, self.layout, self.group_column
        )
