"""The claim that classes differ in their dimension (RQ3)."""

import numpy as np
from scipy.special import chdtri

from tgo.publish.findings.evidence import Check, Evidence, Shown
from tgo.publish.findings.scope import Untested
from tgo.publish.quantity import Z
from tgo.publish.view import View

FEWEST_CLASSES = 5
NEGLIGIBLE_SPREAD = 0.05


def classes_differ(view: View, metric: str) -> Evidence:
    """The spread of the classes' log values, less what their own errors account for."""
    rows = view.last_classes[view.last_classes.metric == metric].dropna(subset=["value", "low"])
    if len(rows) < FEWEST_CLASSES:
        raise Untested(f"it needs {metric}, with intervals, for {FEWEST_CLASSES} classes")
    noise = (np.log(rows.high / rows.low) / (2 * Z)) ** 2
    if (rows.value % 1 == 0).all():
        noise += 1 / (12 * rows.value**2)  # rounding to a whole rank
    freedom = len(rows) - 1
    variances = (
        np.log(rows.value).var() * freedom / np.array([freedom, *chdtri(freedom, [0.025, 0.975])])
    )
    # Noise cannot exceed all that is seen. Overstated, it would rule out any real spread.
    value, low, high = np.sqrt(np.maximum(variances - min(noise.mean(), variances[0]), 0))
    wording = "Beyond their errors, their relative spread is #"
    return Evidence(
        f"The classes' dimensions run from {rows.value.min():.3g} to {rows.value.max():.3g}",
        [Check("spread beyond noise", wording, value, low, high, NEGLIGIBLE_SPREAD)],
        [Shown(metric)],
    )
