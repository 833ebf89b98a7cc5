"""Makes a new experiment repo, with its own copy of the code for DVC to track."""

import shutil
import subprocess
from pathlib import Path

from tgo.errors import TgoError
from tgo.formats.ledger import LEDGER, Ledger
from tgo.prepare.params import DataParams
from tgo.project.presets import render_preset
from tgo.project.requirements import pin_requirements
from tgo.project.template import IGNORE_FILES, TEMPLATE, read_template_files, record_template_files

# What `dvc init` writes, without its first analytics report.
DVC_FILES = {
    ".dvc/config": b"[core]\n    analytics = false\n    check_update = false\n",
    ".dvc/.gitignore": b"/config.local\n/tmp\n/cache\n",
}


def create(folder: Path) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise TgoError(f"{folder} already exists and is not empty. Choose a new folder.")
    if not shutil.which("git"):
        raise TgoError("An experiment repo needs git, and there is none on the PATH.")
    template_files = read_template_files()
    generated_files = {
        LEDGER: record_template_files(Ledger(), template_files),
        "params.yaml": render_preset("default", TEMPLATE / "params.yaml", DataParams().source)[0],
        "requirements.txt": pin_requirements().encode(),
        **{name: (TEMPLATE / name).read_bytes() for name in ("dvc.yaml", *IGNORE_FILES)},
    }
    for name, content in (template_files | generated_files | DVC_FILES).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
