"""Passes the images' thumbnails on to the results: of a large sample, only some."""

import numpy as np
import pandas as pd

from tgo.formats.results import PER_GALLERY, in_showing_order
from tgo.measure.plan import Labelled, Plan

MOST = 3000


def pictures(plan: Plan, labelled: Labelled, table: pd.DataFrame) -> dict[str, np.ndarray]:
    """`thumbnails`, with the id of each in `thumbnail_ids`."""
    features = plan.features
    thumbnails = features.column("thumbnails")
    if thumbnails is None or labelled.name != next(iter(plan.labelled[plan.sets[0]])):
        return {}
    ids = np.asarray(features.column("thumbnail_ids"))
    ordered = table.loc[in_showing_order(table)]
    wanted = pd.concat([ordered.copy_of.dropna().head(PER_GALLERY), ordered.id]).unique()
    rows = pd.Index(ids).get_indexer(wanted)
    rows = np.sort(rows[rows >= 0][:MOST])
    return {"thumbnails": thumbnails[rows], "thumbnail_ids": ids[rows]}
