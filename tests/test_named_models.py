"""`tgo observe MODEL`: checkpoints as trainers save them, their times, and preprocessing."""

import argparse
import json
import os
import shutil
from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers as hf
import zarr
from PIL import Image
from support import Trap, command, image_folder

import tgo
from tgo.adapters.series import list_checkpoints
from tgo.formats.images import Images
from tgo.models.inputs import prepared_inputs
from tgo.models.params import ModelParams
from tgo.models.spec import resolve
from tgo.prepare.params import DataParams
from tgo.prepare.stage import prepare

pytestmark = pytest.mark.usefixtures("elsewhere")
QUICK = ["--images", "images", "--figures", "none", "--out", "out", "--metric", "fisher_ratio"]
TINY = ["test_vit", "--image-size", "32", "--checkpoints", "weights", *QUICK]


def fresh(classes=7):
    return timm.create_model("test_vit", img_size=32, num_classes=classes).state_dict()


def under(prefix, weights):
    return {prefix + key: tensor for key, tensor in weights.items()}


def final(index=-1):
    return zarr.open("out/features.zarr")["layers/final"][index]


@pytest.fixture
def weights(tmp_path):
    image_folder(tmp_path / "images", size=(45, 32))
    (tmp_path / "weights").mkdir()
    return fresh()


def test_checkpoints_load_in_any_usual_wrapping(weights):
    extras = {"args": argparse.Namespace(), "best": np.float64(0.5), "out": Path("x")}
    extras |= {"seen": defaultdict(list, a=[1]), "curve": np.arange(3)}
    extras |= {"rng": np.random.get_state(), "ok": np.bool_(1), "last": deque([1.0, 2.0], 5)}
    lightning = under("net._orig_mod.", weights) | {"criterion.weight": torch.ones(7)}
    mae = weights | {"mask_token": torch.ones(1), "decoder_blocks.0.norm1.weight": torch.ones(1)}
    safetensors.torch.save_file(weights, "weights/e1.safetensors")
    torch.save({"state_dict": fresh()}, "weights/e2.ckpt")
    torch.save({"model_state_dict": under("module.", weights)} | extras, "weights/e10.pth")
    torch.save({"state_dict": lightning}, "weights/e11.ckpt")
    torch.save({"model": mae}, "weights/e12.pth")
    torch.save(fresh(), "weights/best.pt")
    output = command("observe", *TINY)
    assert "best.pt" in output
    assert "Weights: model, without mask_token, decoder_blocks." in output
    assert tgo.load("out").table.epoch.unique().tolist() == [1, 2, 10, 11, 12]
    assert [np.array_equal(final(0), final(i)) for i in range(5)] == [1, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("pack", "taken", "other"),
    [
        (lambda a, b: {"state_dict": a, "state_dict_ema": b}, "state_dict", "ema"),
        (
            lambda a, b: {"state_dict": under("model.", a) | under("ema.module.", b)},
            "state_dict.model",
            "ema",
        ),
        (
            lambda a, b: {
                "student": under("module.backbone.", b)
                | {"module.head.mlp.0.weight": torch.ones(1)},
                "teacher": under("backbone.", a),
            },
            "teacher.backbone",
            "student",
        ),
    ],
)
def test_of_several_sets_of_weights_one_is_named_and_another_can_be_chosen(
    weights, pack, taken, other
):
    second = fresh()
    torch.save(weights, "weights/1.pt")
    torch.save(second, "weights/2.pt")
    command("observe", *TINY)
    expected = final(0), final(1)
    shutil.rmtree("weights")
    torch.save(pack(weights, second), "weights")
    assert f"Weights: {taken}. The file also has" in command("observe", *TINY)
    assert np.array_equal(final(), expected[0])
    command("observe", *TINY, "--weights", other)
    assert np.array_equal(final(), expected[1])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda w: {k: v for k, v in w.items() if k != "norm.bias"}, "It lacks: norm.bias"),
        (lambda w: w | {"reg_token": torch.zeros(1)}, "The model lacks: reg_token"),
        (lambda w: w | {"pos_embed": torch.zeros(1, 9, 64)}, "pos_embed is (1, 9, 64)"),
        (lambda w: {"state_dict": w, "callback": Trap()}, "cannot be read as weights"),
        (lambda w: {"other": torch.zeros(1)}, "has no weights of this model"),
        (lambda w: {"encoder_q": w, "encoder_k": w}, "Choose with --weights"),
    ],
)
def test_weights_that_do_not_fit_are_an_error(weights, spoil, message):
    torch.save(weights, "weights/1.pt")
    torch.save(spoil(weights), "weights/2.pt")
    output = command("observe", *TINY, code=1)
    assert message in output
    assert "2.pt" in output
    assert sorted(os.listdir()) == ["images", "weights"]


TIMM, LIGHTNING = {"arch": "vit", "version": 2}, {"pytorch-lightning_version": "2"}


@pytest.mark.parametrize(
    ("files", "times", "label"),
    [
        ({"vit16_ep10.pth": {}, "vit16_ep9.pth": {}, "vit16_best.pth": {}}, [9, 10], "Epoch"),
        ({"acc75.0_epoch2.pt": {}, "acc70.1_epoch3.pt": {}}, [2, 3], "Epoch"),
        ({"0105_0900_ep1.pth": {}, "0106_0800_ep2.pth": {}}, [1, 2], "Epoch"),
        ({f"checkpoint-{n}.pth.tar": TIMM | {"epoch": n} for n in (0, 1)}, [1, 2], "Epoch"),
        ({"checkpoint-2.pth.tar": {}}, [3], "Epoch"),
        ({"last.pth.tar": TIMM | {"epoch": 4}}, [5], "Epoch"),
        ({"checkpoint-20.pth": {"epoch": 20}}, [21], "Epoch"),  # MAE
        ({"checkpoint0020.pth": {"epoch": 21}}, [21], "Epoch"),  # DINO
        (
            {"epoch=0-step=50.ckpt": LIGHTNING | {"epoch": 0}, "epoch=1-step=99.ckpt": {}},
            [1, 2],
            "Epoch",
        ),
        (
            {"epoch=0-step=50.ckpt": {}, "epoch=0-step=100.ckpt": {}, "last.ckpt": {}},
            [50, 100],
            "Step",
        ),
        ({"vit_lr1e-4.pth": {"epoch": 90}}, [90], "Epoch"),
        ({"epoch_0.pth": {"epoch": 1}, "epoch_5.pth": {"epoch": 4}}, [1, 5], "Epoch"),
        ({"model_0.pth": {"model": {}, "lr_scheduler": {}, "args": 0, "epoch": 0}}, [1], "Epoch"),
        ({"step_500.pt": {}}, [500], "Step"),
        ({"a_500.pt": {"step": 500}, "a_900.pt": {"step": 900}}, [500, 900], "Step"),
        ({"acc0.91_2.pt": {}, "acc0.35_1.pt": {}}, [1, 2], "Checkpoint"),
        ({"resnet50.pth": {}}, [0], "Checkpoint"),
    ],
)
def test_checkpoints_get_the_time_that_they_were_saved_at(tmp_path, files, times, label):
    for name, content in files.items():
        torch.save(content, name)
    series = list_checkpoints(tmp_path)
    assert series.label == label
    assert [t.epoch if label == "Epoch" else t.step for t in series.times] == times
    assert label == "Epoch" or {time.epoch for time in series.times} == {None}


def test_transformers_checkpoint_folders_with_their_own_processor(weights):
    config = hf.ViTConfig(image_size=32, patch_size=8, hidden_size=12, num_hidden_layers=2)
    processor = hf.ConvNextImageProcessor(size={"shortest_edge": 32}, image_mean=[0.2, 0.3, 0.4])
    processor.save_pretrained("weights")
    for step in (500, 1000):
        (model := hf.ViTForImageClassification(config).eval()).save_pretrained(
            f"weights/checkpoint-{step}"
        )
        state = {"epoch": step / 400, "global_step": step}
        Path(f"weights/checkpoint-{step}/trainer_state.json").write_text(json.dumps(state))
    command("observe", "weights", *QUICK)
    times = tgo.load("out").table[["epoch", "step"]].drop_duplicates().to_numpy().tolist()
    assert times == [[1.25, 500], [2.5, 1000]]
    files = [
        Image.open(f"images/{name}") for name in zarr.open("out/features.zarr")["image_ids"][:]
    ]
    expected = model.vit(**processor(files, return_tensors="pt")).last_hidden_state[:, 0]
    np.testing.assert_allclose(final(), expected.detach(), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("resnet18.a1_in1k", "center"),
        ("convnext_tiny.in12k_ft_in1k_384", "squash"),
        ("vit_base_patch16_clip_224.openai_ft_in1k", "center"),
    ],
)
def test_the_pipeline_gives_a_model_exactly_timms_own_input(tmp_path, name, mode):
    image_folder(tmp_path / "images", 5, size=(333, 271), suffix="jpg")
    params = DataParams(source="images", max_size=64)
    prepare(params.listing(), params, tmp_path / "prepared")
    images, spec = (
        Images.open(tmp_path / "prepared"),
        resolve(ModelParams(name=name, pretrained=True)),
    )
    assert spec.crop_mode == mode
    config = timm.data.resolve_data_config(pretrained_cfg=timm.get_pretrained_cfg(name).to_dict())
    transform = timm.data.create_transform(**config)
    rows = np.append(images.sample, images.train[:2])
    expected = torch.stack([transform(Image.open(f"images/{file}")) for file in images.ids[rows]])
    found = torch.cat(list(prepared_inputs(images, rows, spec, None).batches(torch.device("cpu"))))
    torch.testing.assert_close(found, expected)


def test_a_held_out_copy_is_left_out_whatever_its_file_size(weights, tmp_path):
    torch.save(weights, "weights/only.pt")
    shutil.rmtree("images")
    image_folder(tmp_path / "images/train")
    image_folder(tmp_path / "images/val", 6, start=9, suffix="bmp")
    output = command("observe", *TINY)
    assert "val/red/009.bmp = train/red/009.png" in output
    assert "15 images" in output
    assert "`--set train=images` adds the training images" in output
    assert "Only the held-out" not in command("observe", *TINY, "--set", "train=images")
    assert tgo.load("out").select("train").images.id.str.startswith("train/").sum() == 30


def test_a_set_may_show_the_main_images_again_unless_its_probe_saw_them(weights, tmp_path):
    torch.save(weights, "weights/last.pth")
    shutil.copytree("images", "again")
    image_folder(tmp_path / "others", start=50, size=(45, 32))
    assert "--set train=" in command("observe", *TINY, "--set", "again=again", code=1)
    command("observe", *TINY, "--set", "again=again", "--set", "train=others")
    assert tgo.load("out").select("again").table.n.max() == 30


def test_transformers_wrapper_of_a_timm_model_gives_timms_layers():
    config = hf.TimmWrapperConfig(architecture="test_vit", model_args={"img_size": 32})
    model, loader = hf.TimmWrapperModel(config), [(torch.rand(8, 3, 32, 32), torch.arange(8) % 2)]
    wrapped, plain = (
        tgo.observe_model(each, loader, metrics=["fisher_ratio"]).table
        for each in (model, model.timm_model)
    )
    assert wrapped.equals(plain)
