"""The classes' predictions, the images to show and their projection, cut to keep a page small."""

import numpy as np
import pandas as pd
from scipy.linalg import orthogonal_procrustes

from tgo.formats.results import CONFLICT_ROWS, PER_GALLERY, Results, in_showing_order
from tgo.publish.report.page import Json, encode, numbers, picture
from tgo.publish.view import View

MOST_LISTED = 3000
PROJECTED_POINTS = 1_600_000  # over all layers and checkpoints, at two bytes each
POINTS_PER_FRAME = (200, 2000)
FRAME_REACH = 3  # at most, times the points' root mean square distance from their centre
PREDICTIONS = 2_000_000  # over all checkpoints
SHEET_COLUMNS = 64


class Sheet:
    """All thumbnails as one picture."""

    def __init__(self, results: Results, wanted: bool) -> None:
        self.thumbnails = results.arrays.get("thumbnails") if wanted else None
        ids = [] if self.thumbnails is None else results.arrays["thumbnail_ids"].tolist()
        self.places = {id_: place for place, id_ in enumerate(ids)}

    def data(self) -> Json | None:
        if self.thumbnails is None:
            return None
        count, side = self.thumbnails.shape[:2]
        rows = -(-count // SHEET_COLUMNS)
        padded = np.zeros((rows * SHEET_COLUMNS, side, side, 3), np.uint8)
        padded[:count] = self.thumbnails
        tiles = padded.reshape(rows, SHEET_COLUMNS, side, side, 3).swapaxes(1, 2)
        return {
            "url": picture(tiles.reshape(rows * side, -1, 3)),
            "columns": SHEET_COLUMNS,
            "rows": rows,
        }


def image_data(view: View, places: dict[str, int], share: float) -> Json:
    """`places` has each id's thumbnail, and `share` is this view's part of the page's room."""
    table = view.results.images
    if table.empty:  # version 1 has no row per image
        names = np.array(view.classes, object)[view.labels]
        table = pd.DataFrame({"id": np.arange(len(names)).astype(str), "label": names}).reindex(
            columns=table.columns
        )
    measured = table.index[table.copy_of.isna()]
    order = in_showing_order(table)
    listed = table.loc[order[table.id[order].isin(places)] if places else order[:MOST_LISTED]]
    conflicts = table.iloc[view.results.arrays.get(CONFLICT_ROWS, [])]
    galleries = [rows.head(PER_GALLERY) for rows in (table.dropna(subset="copy_of"), conflicts)]
    listed = pd.concat([listed, *galleries]).drop_duplicates("id")
    listed = listed.assign(conflict=conflicts.note.reindex(listed.index))
    fields = {
        "label": "label",
        "predicted": "predicted",
        "copyOf": "copy_of",
        "conflict": "conflict",
    }
    columns = {
        key: listed[c].astype(object).where(listed[c].notna(), None) for key, c in fields.items()
    }
    columns |= {
        key: numbers(listed[c])
        for key, c in (("doubt", "label_doubt"), ("outlier", "outlier"), ("margin", "margin"))
    }
    columns |= {"id": listed.id, "tile": [places.get(id_) for id_ in listed.id]}
    columns["copyTile"] = [places.get(id_) for id_ in columns["copyOf"]]
    records = pd.DataFrame(columns, dtype=object).to_dict("records") if len(listed) else []
    rows = measured.get_indexer(listed.index)  # each listed image's place among the measured ones
    return {
        "images": [{k: v for k, v in record.items() if v is not None} for record in records],
        "counts": {
            "copies": len(table) - len(measured),
            "suspects": int((table.label_doubt > 0.5).sum()),
            "conflicts": len(conflicts),
        },
        "projection": _projection(
            view, rows, np.random.default_rng(0).permutation(len(table))[listed.index], share
        ),
        "predictions": _predictions(view, share),
    }


def _predictions(view: View, share: float) -> Json | None:
    """The main layer through training, and every layer at the end, as 16-bit class numbers."""
    arrays = view.results.arrays
    if f"predicted/{view.steps[-1]}" not in arrays or len(view.classes) < 2:
        return None
    room = max(2, int(share * PREDICTIONS) // len(view.labels))
    kept = np.unique(np.linspace(0, len(view.steps) - 1, room).round().astype(int))

    def packed(codes: np.ndarray) -> str:
        return encode(codes.astype("<i2").tobytes())

    return {
        "names": arrays["classes"].tolist(),
        "labels": packed(view.labels),
        "times": view.times[kept].tolist(),
        "overTime": [packed(arrays[f"predicted/{view.steps[row]}"][view.main]) for row in kept],
        "overLayers": [packed(codes) for codes in arrays[f"predicted/{view.steps[-1]}"]],
    }


def _projection(view: View, rows: np.ndarray, lots: np.ndarray, share: float) -> Json | None:
    """Each frame is bytes, x and y in turn. `lots` draws the images at random."""
    if "pca_projection" not in view.metrics:
        return None
    count = np.clip(
        int(share * PROJECTED_POINTS) // (len(view.layers) * len(view.steps)), *POINTS_PER_FRAME
    )
    shown = np.flatnonzero(rows >= 0)[np.argsort(lots[rows >= 0])][:count]
    frames, deeper = [], None
    for layer in reversed(view.layers):
        later, own = deeper, []
        for step in reversed(view.steps):
            frame = view.results.matrix("pca_projection", layer, step)
            if frame is not None:
                later = frame = _steadied(frame[rows[shown]].astype(float), later)
                deeper = frame if step == view.steps[-1] else deeper
                frame = _packed(frame)
            own.append(frame)
        frames.append(own[::-1])
    return {"images": shown.tolist(), "frames": frames[::-1]}


def _packed(frame: np.ndarray) -> str:
    reach = min(FRAME_REACH, np.abs(frame).max()) or 1
    return encode(np.clip((frame / reach + 1) * 127.5, 0, 255).round().astype(np.uint8).tobytes())


def _steadied(frame: np.ndarray, neighbour: np.ndarray | None) -> np.ndarray:
    """Principal axes flip and swap from frame to frame. Their plane is turned to undo that."""
    frame /= np.sqrt((frame**2).sum(axis=1).mean()) or 1
    return frame if neighbour is None else frame @ orthogonal_procrustes(frame, neighbour)[0]
