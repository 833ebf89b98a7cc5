"""The `dynamics` section."""

from pydantic import Field, NonNegativeInt, field_validator

from tgo.dynamics.metrics import METRICS
from tgo.errors import listing
from tgo.params import Section

MOST_IMAGES = 256


class DynamicsParams(Section):
    key = "dynamics"

    metrics: list[str] | None = Field(
        None, description="should be null (all of them) or a list of metric names"
    )
    images: int = Field(96, ge=8, le=MOST_IMAGES)
    checkpoints: int | None = Field(5, ge=2)
    probes: int = Field(4, ge=2, le=1000)
    lanczos_steps: int = Field(12, ge=3, le=200)
    noise: float = Field(0.02, gt=0, le=1)
    seed: NonNegativeInt = 0

    @field_validator("metrics")
    @classmethod
    def _are_known(cls, names: list[str] | None) -> list[str] | None:
        if unknown := [name for name in names or [] if name not in METRICS]:
            raise ValueError(
                f"dynamics.metrics names {listing(unknown)}, "
                f"but should choose from {listing(METRICS)}."
            )
        return names

    @property
    def wanted(self) -> list[str]:
        return [name for name in METRICS if self.metrics is None or name in self.metrics]


# Outside the pipeline they are asked for by name, and so worth more work.
THOROUGH = DynamicsParams(images=MOST_IMAGES, checkpoints=None, probes=16, lanczos_steps=30)
