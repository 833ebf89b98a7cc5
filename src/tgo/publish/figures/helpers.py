"""Shares the figures among processes, which start before this one has imported matplotlib."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from joblib.externals.loky import ProcessPoolExecutor

from tgo.compute import granted_cores
from tgo.formats.results import Results
from tgo.publish.params import PublishParams
from tgo.publish.view import View
from tgo.startup import keep_what_exists

METRICS_PER_WORKER = 8  # the figures of fewer would not repay a process's start-up
IDLE_SECONDS = 5  # then a helper ends, even if a kill left nobody to tell it to


@contextmanager
def drawing(
    view: View, source: Path, folder: Path, params: PublishParams, workers: int | None
) -> Iterator[None]:
    """Helpers read the results from `source` and start at once. This process joins them after."""
    helpers = min(workers or granted_cores(), len(view.metrics) // METRICS_PER_WORKER) - 1
    with ProcessPoolExecutor(max(1, helpers), timeout=IDLE_SECONDS, initializer=gc.disable) as pool:
        job = (source.resolve(), folder.resolve(), params)
        started = [pool.submit(_help, *job) for _ in range(helpers)]
        yield
        from tgo.publish.figures.catalogue import save_all

        save_all(view, folder, params)
        for helper in started:
            helper.result()


def _help(source: Path, folder: Path, params: PublishParams) -> None:
    from tgo.publish.figures.catalogue import save_all

    keep_what_exists()  # the imports, which the pool's initializer spared the collector
    save_all(View(Results.read(source, all_classes=False)), folder, params)
