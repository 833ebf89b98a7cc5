"""A report's size, and how soon it opens and answers: python benchmarks/report.py [REPORT…]

Without a file it measures one of 100 checkpoints × 14 layers × 100 classes.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright
from stores import write_store

from tgo.cli.measuring import observe

DRAWN = (
    "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
)
# Milliseconds from moving a control until the next frame has been drawn.
MOVE = f"""async control => {{
  control.scrollIntoView();
  await {DRAWN};
  await {DRAWN};
  if (control.options) control.selectedIndex = (control.selectedIndex + 1) % control.length;
  else control.value = (Number(control.value) + 1) % (Number(control.max) + 1);
  const start = performance.now();
  for (const kind of ["input", "change"]) control.dispatchEvent(new Event(kind, {{bubbles: true}}));
  return await {DRAWN} - start;
}}"""


def long_run(work):
    write_store(work / "features.zarr", 100, 1000, 14, 16, 100)
    observe([str(work / "features.zarr")], work / "out", figures="none")
    return work / "out/report.html"


def time_page(path):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(path.resolve().as_uri())
        page.wait_for_selector("figure svg")
        opened = page.evaluate(DRAWN)
        controls = page.locator("select:visible, input[type=range]:visible")
        times = [controls.nth(n).evaluate(MOVE) for n in range(controls.count())]
    size = path.stat().st_size / 1e6
    print(f"{size:.1f} MB, open in {opened / 1000:.2f} s; controls in {max(times):.0f} ms at most")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for report in list(map(Path, sys.argv[1:])) or [long_run(Path(scratch))]:
            time_page(report)
