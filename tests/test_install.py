"""The Makefile's version checks and installation commands, and the output of a plain run."""

import shutil
import sys

import pytest
from support import ENV, ROOT, image_folder, picture, run, save_test_model


@pytest.fixture
def make_fn(tmp_path):
    """Return a function that runs make in a copy, with shell scripts in place of programs."""
    for name in ("Makefile", "pyproject.toml", "constraints.txt", "package-lock.json"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "bin").mkdir()

    def run_make(*arguments, script_by_program, check=True):
        for program, script in script_by_program.items():
            (tmp_path / "bin" / program).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / "bin" / program).chmod(0o755)
        environment = {"PATH": f"{tmp_path / 'bin'}:{ENV['PATH']}", "MAKEFLAGS": ""}
        return run("make", *arguments, cwd=tmp_path, env=environment, check=check)

    return run_make


@pytest.mark.parametrize("target", ["run", "test"])
def test_an_older_python_stops_make_before_any_installation(make_fn, tmp_path, target):
    patch = "import sys; sys.version_info = (3, 14); sys.version = '3.14.8'"
    scripts = {"python3": f'exec "{sys.executable}" -c "{patch}; $2"'}
    output = make_fn(target, script_by_program=scripts, check=False)
    assert "requires Python 3.15" in output
    assert "is Python 3.14.8" in output
    assert not (tmp_path / ".venv").exists()


def test_an_older_node_stops_the_tests(make_fn):
    output = make_fn("test", script_by_program={"node": "echo v24.1.0"}, check=False)
    assert "Node.js 26 or later, but found v24.1.0" in output


@pytest.mark.parametrize("has_gpu", [False, True])
@pytest.mark.parametrize("target", ["run", "test"])
def test_installed_packages_follow_the_target_and_the_gpu(make_fn, target, has_gpu):
    scripts = {"uname": "echo Linux x86_64", "nvidia-smi": "echo GPU 0" if has_gpu else "exit 9"}
    output = make_fn("--dry-run", target, script_by_program=scripts)
    pip_commands = [line for line in output.splitlines() if "-m pip" in line]
    assert ("[dev]" in output) == (target == "test")
    assert pip_commands[-1].endswith("faiss-gpu") == has_gpu
    assert ("uninstall --yes faiss-cpu" in output) == has_gpu


def test_commands_print_no_library_warning(repo, tmp_path):
    image_directory = image_folder(tmp_path / "photos")
    truncated_exif = b"Exif\0\0II*\0\x08\0\0\0\x05\0abc"
    picture((0, 0, 0), 0).save(image_directory / "red/camera.jpg", exif=truncated_exif)
    (image_directory / "red").rename(image_directory / "赤")
    arguments = [*save_test_model(tmp_path / "weights.pth"), "--images", image_directory]
    output = run("tgo", "observe", *arguments, "--out", "out", "--metric", "local_id", cwd=tmp_path)
    output += run(sys.executable, "src/run.py", "extract", cwd=repo.path)
    assert "font lacks some characters" in output
    assert "nanobind" not in output
    assert "Warning" not in output
