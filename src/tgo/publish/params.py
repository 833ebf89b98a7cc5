"""The `publish` section."""

from typing import Literal

from pydantic import Field

from tgo.params import Section


class PublishParams(Section):
    key = "publish"

    figures: list[Literal["png", "pdf", "svg"]] = Field(
        ["png"], description="should be a list of any of png, pdf and svg"
    )
    pictures: bool = True
    dpi: int = Field(200, ge=50, le=1200)
