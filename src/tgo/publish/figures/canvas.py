"""A figure that shows itself in notebooks, and is quick to save again with other curves."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image


class Sheet(Figure):
    lasting: Sequence[Artist] = ()  # what stays as it is from one saving to the next
    _backdrop: Any = None

    def save_png(self, path: Path, dpi: int) -> None:
        if not isinstance(self.canvas, FigureCanvasAgg):
            self.set_dpi(dpi)
            FigureCanvasAgg(self)
        canvas: Any = self.canvas
        if self.lasting:
            self._draw_on_backdrop(canvas)
        else:
            canvas.draw()
        pixels = canvas.buffer_rgba()
        image = Image.frombytes("RGB", pixels.shape[1::-1], pixels, "raw", "RGBX")
        image.save(path, dpi=(dpi, dpi), compress_level=2)

    def _draw_on_backdrop(self, canvas: Any) -> None:
        """Text takes most of a drawing's time, so what lasts is drawn only once."""
        lasting = [self.patch, *self.lasting]
        if self._backdrop is None:
            for artist in lasting:
                self.draw_artist(artist)
            self._backdrop = canvas.copy_from_bbox(self.bbox)
        canvas.restore_region(self._backdrop)
        for artist in lasting:
            artist.set_visible(False)
        self.draw(canvas.get_renderer())
        for artist in lasting:
            artist.set_visible(True)

    def _repr_png_(self) -> bytes:
        """Notebooks show a plain Figure only once pyplot has been imported."""
        self.savefig(buffer := io.BytesIO(), format="png", dpi=110)
        return buffer.getvalue()
