"""What a metric declares about itself, so that readers of results need no metric code."""

from typing import Any, Literal

from tgo.formats.manifest import Record

Shape = Literal["layer", "pair", "tokens", "step", "model"]
# From the most prominent: in the overview figure, among DVC's headline charts, in the summary.
Tier = Literal["overview", "headline", "summary"]
TIERS: tuple[Tier, ...] = ("overview", "headline", "summary")
Bounds = tuple[float | None, float | None]
SHARE: Bounds = (0, 1)
POSITIVE: Bounds = (0, None)


class MetricInfo(Record):
    label: str
    about: str
    shape: Shape = "layer"
    better: Literal["higher", "lower"] | None = None  # for telling classes apart
    bounds: Bounds = (None, None)
    reference: Literal["chance", "ceiling"] = "chance"  # what the `chance` column holds
    matrix: Literal["classes", "layers", "images", "heads"] | None = None  # the rows of its matrix
    corrects: str | None = None  # the raw metric whose sample-size bias it removes
    tier: Tier | None = None
    explains: bool = (
        False  # it is set beside the separation of classes, to see if they move together
    )
    source: str = ""  # to cite
    scale_free: bool = True  # so that two models' values can be compared


_ACCURACY: dict[str, Any] = {"better": "higher", "bounds": SHARE}
_DISTANCE: dict[str, Any] = {"better": "higher", "bounds": POSITIVE, "scale_free": False}
# Version 1 stored no more than label, about and shape. This table is frozen with it.
_V1: dict[str, dict[str, Any]] = {
    "probe_accuracy": _ACCURACY | {"tier": "overview"},
    "knn_accuracy": _ACCURACY | {"tier": "summary"},
    "centroid_accuracy": _ACCURACY | {"tier": "summary"},
    "neighborhood_purity": _ACCURACY,
    "fisher_ratio": {"better": "higher", "bounds": POSITIVE, "tier": "headline"},
    "fisher_ratio_corrected": {"better": "higher", "corrects": "fisher_ratio", "tier": "overview"},
    "centroid_distance": _DISTANCE | {"matrix": "classes", "tier": "headline"},
    "centroid_distance_corrected": _DISTANCE
    | {"corrects": "centroid_distance", "tier": "overview"},
    "local_pca_rank": {"reference": "ceiling", "tier": "headline"},
    "local_participation_ratio": {"corrects": "local_pca_rank", "tier": "overview"},
    "local_id": {"tier": "headline"},
    "effective_rank": {"tier": "summary"},
    "between_effective_rank": {"reference": "ceiling"},
    "pca_projection": {"bounds": SHARE, "matrix": "images"},
    "nc1": {"better": "lower", "bounds": POSITIVE},
    "cdnv": {"better": "lower", "bounds": POSITIVE},
}


def info_from_v1(name: str, stored: dict[str, Any]) -> dict[str, Any]:
    if stored["shape"] == "pair" or name.endswith("_to_last"):
        return stored | {
            "bounds": (None, 1),
            "matrix": "layers" if stored["shape"] == "pair" else None,
        }
    return stored | _V1.get(name, {})
