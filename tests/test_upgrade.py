"""`tgo upgrade` and `tgo preset` keep what the user added or edited."""

import json
import re
from importlib.metadata import version
from pathlib import Path

import pytest
from support import Repo, append_text, command, image_folder, read_files, run, stages_run

from tgo.formats.ledger import LEDGER, Ledger
from tgo.params import read_params
from tgo.project import files, upgrade
from tgo.project.scaffold import create
from tgo.project.template import compute_checksum

pytestmark = pytest.mark.usefixtures("elsewhere")
CHANGED_MODULE, REMOVED_MODULE = "src/tgo/train/augment.py", "src/tgo/removed.py"


def downgrade(repository):
    """Make the repo one of a tgo with another module, a changed one, and fewer keys and deps."""
    repository.edit(CHANGED_MODULE, "MAX_ASPECT =", "# older\nMAX_ASPECT =")
    (repository.path / REMOVED_MODULE).write_text("# only in an older tgo\n")
    repository.edit("dvc.yaml", "src/tgo/formats/paths.py", REMOVED_MODULE)
    repository.edit("requirements.txt", f"timm=={version('timm')}", "timm==1.0.0")
    params_path = repository.path / "params.yaml"
    params_path.write_text(re.sub(r"(?m)^  (decay|dpi|dask):.*\n", "", params_path.read_text()))
    ledger = Ledger.from_directory(repository.path)
    checksums = ledger.checksums["repository"] | {
        name: compute_checksum((repository.path / name).read_bytes())
        for name in (CHANGED_MODULE, REMOVED_MODULE)
    }
    ledger.with_checksums("repository", checksums).write(repository.path / LEDGER)


@pytest.fixture
def old_repository(tmp_path):
    create(tmp_path)
    downgrade(repository := Repo(tmp_path))
    return repository


def read_repository_files():
    return {name: data for name, data in read_files(Path()).items() if not name.startswith(".tgo/")}


def test_an_unedited_repository_becomes_a_new_one(old_repository, tmp_path_factory):
    assert "Upgraded" in command("upgrade")
    create(new_directory := tmp_path_factory.mktemp("new"))
    actual, expected = read_repository_files(), read_files(new_directory)
    assert sorted(actual.pop("params.yaml").splitlines()) == sorted(
        expected.pop("params.yaml").splitlines()
    )
    assert actual == expected
    assert read_params() == read_params(new_directory / "params.yaml")
    assert "up to date" in command("upgrade")
    (backup_directory,) = Path(".tgo").iterdir()
    assert (backup_directory / REMOVED_MODULE).exists()


def test_additions_and_edits_are_kept(old_repository):
    old_repository.edit("params.yaml", "  epochs: 12 ", "  # tuned\n  epochs: &count 77 ")
    append_text("params.yaml", "\nthreshold: '0.30'  # quoted\nnotes:\nrepeats: *count\n# end\n")
    old_repository.edit("dvc.yaml", "stages:\n", "stages:\n  # export\n  own:\n    cmd: echo 1\n")
    old_repository.edit("dvc.yaml", "python src/run.py train", "nice python src/run.py train")
    old_repository.edit(
        "dvc.yaml", "- src/tgo/train\n", "- src/tgo/train\n      - notes.txt  # mine\n"
    )
    old_repository.edit("requirements.txt", "timm==1.0.0", "timm==1.0.0  # models\nseaborn==0.1")
    old_repository.edit(
        "requirements.txt", f"torch=={version('torch').partition('+')[0]}", "torch==2.16.0+cpu"
    )
    user_files = ("src/tgo/adapters/families/mine.py", "src/tgo/geometry/metrics/table.json")
    edited_files = ("src/tgo/errors.py", "plots/templates/metric.json", "README.md", ".gitignore")
    for name in (*user_files, *edited_files):
        append_text(name, "# user content\n")
    before = read_repository_files()

    assert "Kept your version of README.md" in command("upgrade")

    after = read_repository_files()
    assert all(after[name] == before[name] for name in (*user_files, *edited_files))
    for name in ("params.yaml", "dvc.yaml", "requirements.txt"):
        removed_lines = set(before[name].splitlines()) - set(after[name].splitlines())
        assert [line for line in removed_lines if not re.search(b"removed.py|timm", line)] == []
    assert f"timm=={version('timm')}  # models\n".encode() in after["requirements.txt"]
    assert after["requirements.txt"].count(b"torch==") == 1
    assert (read_params()["repeats"], read_params()["train"]["decay"]) == (77, "matrices")


@pytest.mark.parametrize(
    "section", ["", "extract:\n", "extract:  # note\n  # tokens: false\n", "extract: {}  # note\n"]
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_missing_or_empty_section_gets_its_defaults(old_repository, section, encoding, newline):
    path, expected = Path("params.yaml"), read_params()["extract"]
    text = re.sub(r"(?m)^extract:\n(  .*\n)+", section, path.read_text())
    path.write_text(text, encoding, newline=newline)
    command("upgrade")
    assert read_params()["extract"] == expected
    assert set(re.findall("#.*", text)) <= set(re.findall("#.*", path.read_text()))
    assert (b"\r\n" in path.read_bytes()) == (newline == "\r\n")


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("params.yaml", "model:", "model: [", "not valid YAML"),
        ("params.yaml", "extract:", "extract: 3\nother:", "extract is 3, but should be a section"),
        ("dvc.yaml", "python src/run.py dynamics", "echo 1", "a stage of yours named dynamics"),
        (CHANGED_MODULE, "# older", "# edited", f"You edited {CHANGED_MODULE}"),
    ],
)
def test_a_rejected_upgrade_changes_nothing(old_repository, name, old, new, message):
    old_repository.edit(name, old, new)
    expected = read_files(Path())
    assert message in command("upgrade", code=1)
    assert read_files(Path()) == expected


def test_an_anchor_is_kept_and_does_not_change_the_indentation(old_repository):
    params_path = old_repository.path / "params.yaml"
    params_path.write_text("mine: &shared\n  rate: 3\n" + params_path.read_text())
    command("upgrade")
    assert params_path.read_text().startswith("mine: &shared\n  rate: 3\ndata:\n  ")
    assert "\n  dpi: 200" in params_path.read_text()


def test_force_replaces_edited_code_and_keeps_a_backup(old_repository):
    old_repository.edit(CHANGED_MODULE, "# older", "# edited")
    assert f"Replaced your version of {CHANGED_MODULE}" in command("upgrade", "--force")
    assert "# edited" not in Path(CHANGED_MODULE).read_text()
    assert "# edited" in next(Path(".tgo").glob(f"*/{CHANGED_MODULE}")).read_text()


@pytest.mark.parametrize("error", [OSError("write failed"), KeyboardInterrupt()])
def test_a_failed_write_restores_every_file(old_repository, monkeypatch, error):
    Path("src/tgo/limits.py").unlink()  # the upgrade also creates a file
    expected, write_fn = read_files(Path()), files.writing

    def fail_on_ledger(path):
        if path == Path(LEDGER).resolve():
            raise error
        return write_fn(path)

    monkeypatch.setattr(files, "writing", fail_on_ledger)
    command("upgrade", code=1 if isinstance(error, OSError) else 130)
    assert read_files(Path()) == expected


def test_a_repository_without_a_ledger_is_matched_to_its_release(old_repository, monkeypatch):
    releases = json.loads(upgrade.LEGACY_CHECKSUMS.read_text())
    releases["older"] = Ledger.from_directory(Path()).checksums["repository"]
    Path("releases.json").write_text(json.dumps(releases))
    monkeypatch.setattr(upgrade, "LEGACY_CHECKSUMS", Path("releases.json"))
    Path(LEDGER).unlink()
    command("upgrade")
    assert not Path(REMOVED_MODULE).exists()
    assert "# older" not in Path(CHANGED_MODULE).read_text()


def test_an_upgrade_keeps_the_checkpoints_and_the_stages_accept_user_keys(repo, tmp_path):
    downgrade(repo)
    append_text(repo.path / "params.yaml", "threshold: 0.3\nnotes:\n")
    repo.dvc("commit", "--force")
    expected = repo.contents("models")
    run("tgo", "upgrade", cwd=repo.path)
    assert "train:" in repo.dvc("status")
    repo.dvc("commit", "--force", "prepare", "train")
    repo.set("measure", seed=1)
    assert stages_run(repo.dvc("repro")) == ["measure", "publish"]
    assert repo.contents("models") == expected


def test_an_upgrade_starts_watching_a_directory_source(repo, tmp_path):
    repo.set("data", source=str(image_folder(tmp_path / "photos")), classes=None)
    repo.dvc("repro", "prepare")
    for name in ("data/dvc.yaml", "data/watched/fingerprint"):  # as in 0.2.0
        (repo.path / name).unlink()
    run("tgo", "upgrade", cwd=repo.path)
    repo.dvc("commit", "--force", "prepare")
    output = repo.dvc("repro", "prepare")
    assert "Running stage 'data/dvc.yaml:watch'" in output
    assert "Running stage 'prepare'" not in output


def test_preset_lists_the_replaced_values_and_keeps_a_backup(old_repository):
    old_repository.edit("params.yaml", "  epochs: 12 ", "  epochs: 77 ")
    append_text("params.yaml", "threshold: 0.3  # user comment\n")
    expected = Path("params.yaml").read_bytes()
    output = command("preset", "laptop")
    assert re.findall(r"\S+: .* -> .*", output) == ["train.epochs: 77 -> 100"]
    assert Path(re.search(r"previous file is (.*)\.\n", output)[1]).read_bytes() == expected
    assert "threshold: 0.3  # user comment\n" in Path("params.yaml").read_text()
