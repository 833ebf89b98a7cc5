"""Fills a template. Text is escaped; data goes in as JSON that no name can break out of."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

from tgo.formats.storage import writing

ASSETS = Path(__file__).with_name("assets")
Json = dict[str, Any]  # in the shapes of assets/js/types.d.ts


def write_page(path: Path, template: str, folder: Path = ASSETS, **content: Any) -> None:
    environment = Environment(
        loader=FileSystemLoader([folder, ASSETS]), autoescape=True, undefined=StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters["figure"] = figure
    # An import map lets one file hold real modules.
    scripts = sorted((ASSETS / "js").glob("*.js"))
    imports = {
        f"tgo/{s.name}": f"data:text/javascript;base64,{encode(s.read_bytes())}" for s in scripts
    }
    page = environment.get_template(template).render(imports=imports, **content)
    with writing(path) as partial:
        partial.write_text(page, encoding="utf-8")


def numbers(values: Any) -> Any:
    """Nested lists of four digits, with null for NaN. None if there is nothing else."""
    array = np.asarray(values, float)
    if not np.isfinite(array).any():
        return None
    rounded = np.array([float(f"{value:.4g}") for value in array.ravel().tolist()], object)
    return np.where(np.isfinite(array), rounded.reshape(array.shape), None).tolist()  # type: ignore[call-overload]


def figure(value: float | None) -> str:
    return "" if value is None or not np.isfinite(value) else f"{value:.4g}"


def encode(content: bytes) -> str:
    return base64.b64encode(content).decode()


def picture(pixels: np.ndarray) -> str:
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=80)
    return f"data:image/jpeg;base64,{encode(buffer.getvalue())}"
