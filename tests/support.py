"""What several test files need: small data, and repos to run real commands in."""

import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from ruamel.yaml import YAML
from typer.testing import CliRunner

from tgo.cli import app

ROOT = Path(__file__).parents[1]
ENV = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"} | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "COLUMNS": "200",
    "GIT_AUTHOR_NAME": "test",
    "GIT_AUTHOR_EMAIL": "test@example.com",
    "GIT_COMMITTER_NAME": "test",
    "GIT_COMMITTER_EMAIL": "test@example.com",
}
LOOPBACK = {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}
SMALL = {
    "data": {"classes": ["Bag", "Sandal", "Trouser"], "sample": 90},
    "model": {"depth": 2, "width": 16, "heads": 2, "patch": 14},
    "train": {"epochs": 3, "batch_size": 101, "lr": 0.01},
    "dynamics": {"images": 16, "checkpoints": 2, "probes": 2, "lanczos_steps": 3},
    "publish": {"figures": []},
    "compute": {"workers": 1, "device": "cpu"},
}


def blobs(counts=(30, 30, 30, 30), width=12, separation=1.0, seed=0):
    """Gaussian classes with unequal variances along the axes, in shuffled order."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    means = separation * rng.standard_normal((len(counts), width))
    noise = rng.standard_normal((len(labels), width))
    return (means[labels] + noise) * np.linspace(1, 0.3, width), labels


def values(seen, layer=None):
    table = seen.table
    return table[table.layer == (layer or table.layer.iloc[-1])].set_index("metric").value


def get_answers(observation):
    return {answer["id"]: answer for answer in observation.findings["answers"]}


def extracted(model, inputs, layers=None, pooling="auto", axes=None, kind="layers"):
    """One kind of array by layer, from one batch of all the images and then a smaller one."""
    from tgo.adapters.adapter import adapt
    from tgo.extract.extractor import Extractor
    from tgo.extract.params import ExtractParams

    extractor = Extractor(adapt(model), ExtractParams(pooling=pooling), layers, axes)
    extractor.extract([inputs])
    arrays = extractor.extract(inputs.split(len(inputs) - 1))
    return {key.layer: values for key, values in arrays.items() if key.kind == kind}


def picture(colour, seed, size=(16, 16)):
    noise = np.random.default_rng(seed).integers(0, 120, (size[1], size[0], 3))
    return Image.fromarray((noise + np.array(colour)).astype(np.uint8))


COLOURS = {"blue": (0, 0, 130), "green": (0, 130, 0), "red": (130, 0, 0)}


def image_folder(root, count=10, start=0, size=(16, 16), suffix="png"):
    for number, (name, colour) in enumerate(COLOURS.items()):
        (root / name).mkdir(parents=True, exist_ok=True)
        for index in range(start, start + count):
            picture(colour, [number, index], size).save(root / name / f"{index:03d}.{suffix}")
    return root


def save_test_model(path):
    """Save a random one-block ViT, and return the arguments of `tgo observe` that load it."""
    import timm
    import torch

    torch.manual_seed(0)
    model = timm.create_model("vit_tiny_patch16_224", img_size=32, depth=1, num_classes=3)
    torch.save(model.state_dict(), path)
    options = ["--checkpoints", path, "--image-size", 32, "--option", "depth=1"]
    return ["vit_tiny_patch16_224", *options]


def read_files(directory):
    """Return the content of every file below `directory` but lock files, by relative path."""
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != ".tgo-lock")
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def append_text(path, text):
    with Path(path).open("a") as file:
        file.write(text)


def run(*command, cwd, check=True, env=None):
    done = subprocess.run(
        [str(part) for part in command],
        cwd=cwd,
        env=ENV | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,  # some tests signal the whole job
    )
    assert (done.returncode == 0) == check, done.stdout
    assert "Traceback" not in done.stdout, done.stdout
    return done.stdout


def command(*arguments, code=0):
    """Runs `tgo` in this process."""
    done = CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done.output


class Trap:
    """Makes a folder if it is ever unpickled."""

    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def stages_run(output):
    return re.findall(r"Running stage '(\w+)'", output)


class Repo:
    def __init__(self, path):
        self.path = path

    @classmethod
    def create(cls, path):
        from tgo.project.scaffold import create

        create(path)
        repo = cls(path)
        for section, changes in SMALL.items():
            repo.set(section, **changes)
        repo.commit()
        return repo

    def copy(self, path):
        return Repo(shutil.copytree(self.path, path, ignore=shutil.ignore_patterns("__pycache__")))

    def set(self, section, **changes):
        yaml = YAML()
        params = yaml.load(self.path / "params.yaml")
        params[section].update(changes)
        yaml.dump(params, self.path / "params.yaml")

    def edit(self, file, old, new):
        text = (self.path / file).read_text()
        assert old in text
        (self.path / file).write_text(text.replace(old, new))

    def dvc(self, *arguments, **options):
        return run("dvc", *arguments, cwd=self.path, **options)

    def git(self, *arguments):
        return run("git", *arguments, cwd=self.path)

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", "state")

    def contents(self, *outputs):
        paths = [self.path / output for output in outputs]
        files = [f for path in paths for f in (path, *path.rglob("*")) if f.is_file()]
        return {str(file.relative_to(self.path)): file.read_bytes() for file in files}
