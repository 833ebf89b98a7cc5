"""Each stage's imports are held to its `deps`, and parameters to their schemas."""

import ast
import sys

import pytest
from support import ROOT, run

from tgo.errors import TgoError
from tgo.launch.check import SECTIONS, check_params
from tgo.params import read_params

STAGES = read_params(ROOT / "dvc.yaml")["stages"]
# Files that import every module of a folder.
FOUND_BY_NAME = {
    "src/tgo/adapters/adapter.py": "src/tgo/adapters/families",
    "src/tgo/geometry/registry.py": "src/tgo/geometry/metrics",
}


def imported_files(file, found):
    found.add(file)
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            names = [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in names:
            path = ROOT / "src" / f"{name.replace('.', '/')}.py"
            if path.exists() and path not in found:
                imported_files(path, found)
    return found


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_depends_on_exactly_the_code_that_it_imports(stage):
    files = set()
    for file in (ROOT / "src/tgo" / stage).rglob("*.py"):
        imported_files(file, files)
    for finder, folder in FOUND_BY_NAME.items():
        for file in (ROOT / folder).glob("*.py") if ROOT / finder in files else []:
            imported_files(file, files)
    deps = [ROOT / dep for dep in STAGES[stage]["deps"] if dep.startswith("src/tgo")]
    assert [file for file in files if not any(map(file.is_relative_to, deps))] == []
    assert [dep for dep in deps if not any(file.is_relative_to(dep) for file in files)] == []


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import tgo", ["torch", "sklearn", "numpy"]),
        ("from tgo.cli import app; app(['--help'], standalone_mode=False)", ["torch", "sklearn"]),
        ("import tgo.launch.stage, tgo.measure.stage, tgo.publish.stage", ["torch"]),
        ("import tgo.api.recorder", ["timm", "torchvision", "transformers"]),
        ("import tgo; tgo.observe([[1, 2], [3, 5]], [0, 1])", ["torch", "sklearn"]),
    ],
)
def test_heavy_libraries_load_only_when_needed(code, absent):
    check = f"import sys; print('loaded:', [name for name in {absent} if name in sys.modules])"
    assert "loaded: []" in run(sys.executable, "-c", f"{code}; {check}", cwd=ROOT)


def test_params_yaml_shows_every_parameter():
    document = read_params(ROOT / "params.yaml")
    assert {key: list(section) for key, section in document.items()} == {
        key: list(section.model_fields) for key, section in SECTIONS.items()
    }


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"train": {"lr": "fast"}}, "train.lr is 'fast', but should be a valid number"),
        ({"train": {"lr": float("nan")}}, "train.lr is nan"),
        ({"train": {"epochs": 2.5}}, "train.epochs is 2.5, but should be a valid integer"),
        ({"train": {"epohcs": 2}}, "train.epohcs is not a parameter. The keys of train are epochs"),
        ({"train": {"checkpoints": "often"}}, "train.checkpoints is 'often', but should be a num"),
        ({"train": {"checkpoints": [99]}}, "train.checkpoints lists epoch 99"),
        ({"train": 3}, "train should be a section"),
        ({"modle": {}}, "modle is not a section"),
        ({"model": {"depth": True}}, "model.depth is True"),
        ({"model": {"depth": 0}}, "model.depth is 0, but should be greater than or equal to 1"),
        ({"model": {"heads": 5}}, "model.heads is 5, .* one of 1, 2, 4, 8, 16, 32, 64"),
        ({"model": {"patch": 5}}, "model.patch is 5, .* one of 1, 2, 4, 7, 14, 28"),
        ({"model": {"pretrained": True}}, "model.name=vit has no weights"),
        ({"model": {"name": "resnet18", "heads": 8}}, "model.heads shapes only model.name=vit"),
        ({"model": {"name": "resnet81"}}, "model.name is 'resnet81', .* such as .*resnet18"),
        ({"measure": {"metrics": ["fisher"]}}, "measure.metrics names 'fisher', .*fisher_ratio"),
        ({"measure": {"probe_fit": "train"}}, "Set extract.train_images"),
    ],
)
def test_bad_parameters_name_the_key_and_what_is_valid(params, message):
    with pytest.raises(TgoError, match=message):
        check_params(params, ask_timm=True)
