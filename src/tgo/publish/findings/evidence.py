"""The checks that verdicts are made of."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tgo.publish.findings.curves import Curve
from tgo.publish.quantity import Quantity
from tgo.publish.view import number


@dataclass(frozen=True)
class Check:
    """An effect that the claim needs to be above `least`.

    `wording` tells it as in "It {falls|rises} by # to the end": the first choice is for a
    positive effect, the second for a negative one, and # is its size.
    """

    name: str
    wording: str
    value: float
    low: float
    high: float
    least: float
    required: bool = True  # otherwise it can only contradict

    @property
    def verdict(self) -> str:
        if self.high < self.least:
            return "contradicted"
        shown = self.low > 0 and self.value >= self.least
        return "supported" if shown or not self.required else "inconclusive"

    @property
    def sentence(self) -> str:
        before, _, rest = self.wording.partition("{")
        choices, _, after = rest.partition("}")
        as_claimed, _, opposite = choices.partition("|")
        if self.value >= 0:
            words, size = as_claimed, (self.value, self.low, self.high)
        else:
            words, size = opposite, (-self.value, -self.high, -self.low)
        amount = "{:.3g} ({:.3g} to {:.3g})".format(*size)
        return (before + words + after).replace("#", amount, 1)

    def record(self) -> dict[str, Any]:
        numbers = {key: number(getattr(self, key), 4) for key in ("value", "low", "high")}
        return {"name": self.name, **numbers}


@dataclass(frozen=True)
class Shown:
    """A chart of what a rule read."""

    curves: Sequence[Curve] | str  # or the metric whose values by class it read
    used: Sequence[Quantity] = ()  # the points of the first curve that it compared
    span: tuple[float, float] | None = None  # where it looked for an extreme
    level: float | None = None  # what a point had to pass


@dataclass(frozen=True)
class Evidence:
    facts: str  # what the run shows, in a sentence
    checks: list[Check]
    shown: list[Shown]
    details: dict[str, Any] = field(default_factory=dict)
    blind: str | None = None  # why the run could have missed the effect


def needs(curve: Curve, name: str, effect: Quantity, wording: str) -> Check:
    return Check(name, wording, effect.value, *effect.bounds(), curve.negligible)


def veto(curve: Curve, name: str, effect: Quantity, wording: str) -> Check:
    """Contradicts the claim if the effect is clearly negative, and asks nothing more."""
    return Check(name, wording, effect.value, *effect.bounds(), -curve.negligible, required=False)
