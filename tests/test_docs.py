"""The guide's examples, run on tgo as installed from a wheel, outside the checkout."""

import re
import sys

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from support import ENV, ROOT, blobs, image_folder, run, values

import tgo
from tgo.geometry import registry


def examples(page):
    return re.findall(r"```(sh|python)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A user's folder, with the files that the guide speaks of."""
    home = tmp_path_factory.mktemp("home")
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", home, cwd=ROOT)
    install = ("-m", "pip", "install", "--no-deps", "--no-index", "--target", "site")
    run(sys.executable, *install, *home.glob("*.whl"), cwd=home)

    image_folder(home / "photos/train", 16, suffix="jpg")
    image_folder(home / "photos/val", 6, start=16, suffix="jpg")
    (home / "weights").mkdir()
    for epoch in (1, 2):
        model = timm.create_model("vit_tiny_patch16_224", img_size=32, depth=2, num_classes=3)
        torch.save({"model_state_dict": model.state_dict()}, home / f"weights/epoch_{epoch}.pth")
    points, labels = blobs()
    names = np.array(["cat", "dog", "owl", "yak"])[labels]
    mistyped = np.append("cat", names[1:])  # it is a yak
    np.savez(home / "features.npz", early=np.tanh(points), final=points, labels=mistyped)
    np.save(home / "final.npy", points)
    pd.DataFrame({"label": names}).to_csv(home / "labels.csv")
    scans = sorted(home.glob("photos/*/*/*.jpg"))
    rows = [(f.relative_to(home), f.parent.name, n % 2) for n, f in enumerate(scans)]
    pd.DataFrame(rows, columns=["path", "diagnosis", "hospital"]).to_csv(home / "scans.csv")
    for name, kept in (("before", 1), ("after", None)):
        tgo.observe(points[:, :kept], labels, metrics=["probe_accuracy"]).save(home / name)
    return home


def installed(home):
    return {
        "cwd": home,
        "env": {"PYTHONPATH": str(home / "site"), "PATH": f"{home}/site/bin:{ENV['PATH']}"},
    }


def test_the_wheel_is_what_runs(home):
    assert str(home / "site") in run(
        "python", "-c", "import tgo; print(tgo.__file__)", **installed(home)
    )


# What an example with these words has to say.
ANSWERS = {
    "--out pretrained": "The best layer is stage_",
    "--out backbones": "has the highest value, at .* not significantly better than",
    'query("suspect")': r"\n0 +0 +cat +yak ",
    "--out shortcut": r"(?s)Labelling diagnosis:.*accuracy 1 .*Labelling hospital:.*accuracy 0\.",
    "tgo compare": "after scores better, as measured, than before",
    "tgo inspect": "Held out: 18 images in 3 classes",
    "mean_norm": r"mean_norm +1\s",
}


@pytest.mark.parametrize(
    ("language", "code"), examples("guide.md") + examples("models.md"), ids=lambda text: text[:24]
)
def test_an_example_of_the_guide(home, language, code):
    for name in re.findall(r"resnet18.a1_in1k|(?<=in1k )vit\w+", code):
        try:
            timm.create_model(name, pretrained=True)
        except Exception as error:
            pytest.skip(f"The pretrained weights could not be downloaded: {error}")
    output = run(
        *(["sh", "-ec"] if language == "sh" else ["python", "-c"]), code, **installed(home)
    )
    answers = [answer for words, answer in ANSWERS.items() if words in code]
    folders = re.findall(r'(?:--out |out="|init )([\w-]+)', code)
    assert answers or folders or "fisher_ratio_corrected" in output
    assert all(re.search(answer, output) for answer in answers), output
    for folder in folders:
        reports = list((home / folder).rglob("report.html"))
        results = next((home / folder).rglob("run.json")).parent
        assert reports
        assert tgo.load(results).table.query("metric == 'fisher_ratio'").value.min() > 0


def test_the_example_metric_registers(monkeypatch):
    registry.select()
    monkeypatch.setattr(registry, "_METRICS", dict(registry._METRICS))
    exec(examples("architecture.md")[-1][1], {"__name__": "example"})
    seen = tgo.observe([[0.0], [3.0], [7.0]], ["a", "b", "c"], metrics=["smallest_gap"])
    assert values(seen).item() == pytest.approx(3)
