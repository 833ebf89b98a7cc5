"""The two protocols are sets of options over the same functions."""

from dataclasses import dataclass
from typing import Any

PROTOCOLS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {
        "balanced": False,
        "drops_copies": False,
        "single_split": True,
        "ridge_penalty": 1.0,
        "equal_n": False,
        "paper_twonn": True,
        "debiased_cka": False,
        "svcca_components": 50,
    },
}


@dataclass(frozen=True)
class Options:
    uncertainty: bool = True
    probe: str = "ridge"
    balanced: bool = True  # every class counts alike, in fitting and in accuracies
    drops_copies: bool = True
    single_split: bool = False  # one 80/20 split instead of folds
    ridge_penalty: float | None = None  # None tunes it
    equal_n: bool = True  # cut classes to one size for the metrics that grow with it
    paper_twonn: bool = False
    debiased_cka: bool = True
    svcca_components: int | None = None  # a cap, which also cuts both sides to one count
