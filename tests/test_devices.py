"""What is particular to GPUs and Slurm, as far as stand-ins on a CPU can show it."""

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from support import blobs, command

import tgo
from tgo.compute import ComputeParams, granted_cores
from tgo.doctor import checks
from tgo.dynamics import per_image
from tgo.models.device import pick_device, pick_precision


def cramped_model(room):
    """It runs out of memory half way through any batch of more images than this."""
    torch.manual_seed(0)
    model = timm.create_model("vit_tiny_patch16_224", img_size=8, patch_size=4, depth=2)

    def allocate(_, inputs):
        if len(inputs[0]) > room:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    model.blocks[1].register_forward_pre_hook(allocate)
    return model


def test_extraction_goes_on_with_smaller_batches():
    images, labels = torch.randn(60, 3, 8, 8), torch.arange(60) % 3
    batches = [(images[:10], labels[:10]), (images[10:], labels[10:])]
    tight, roomy = (tgo.observe_model(cramped_model(room), batches).table for room in (13, 99))
    assert set(tight.n) == set(roomy.n)
    pd.testing.assert_series_equal(tight.value, roomy.value, rtol=1e-2, atol=1e-4)
    with pytest.raises(tgo.TgoError, match="even for one image"):
        tgo.observe_model(cramped_model(0), batches)


@pytest.mark.parametrize("where", ["the model", "the gradients"])
def test_dynamics_go_on_with_smaller_batches(where, monkeypatch):
    batches = [(torch.randn(10, 3, 8, 8), torch.arange(10) % 2) for _ in range(4)]
    names = ["gradient_within", "fisher_trace", "hessian_trace"]
    roomy = tgo.observe_model(cramped_model(99), batches, metrics=names).table
    sum_to = per_image._sum_to

    def cramped_sum(gradient, shape):
        if len(gradient) > 13:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return sum_to(gradient, shape)

    monkeypatch.setattr(per_image, "_sum_to", cramped_sum)
    tight = tgo.observe_model(
        cramped_model(13 if where == "the model" else 99), batches, metrics=names
    ).table
    assert roomy.value.notna().any()
    pd.testing.assert_series_equal(tight.value, roomy.value, rtol=1e-3)


@pytest.mark.parametrize("device", ["cuda:1", "tpu"])
def test_observe_rejects_an_absent_device(device, monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    points, labels = blobs()
    np.savez(tmp_path / "features.npz", layer=points, labels=labels)
    options = ("--device", device, "--out", tmp_path / "out")
    assert f"is {device!r}" in command("observe", tmp_path / "features.npz", *options, code=1)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_needs_cpu_instructions(precision, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True})
    with pytest.raises(tgo.TgoError, match=f"precision={precision} needs instructions"):
        pick_precision(precision, torch.device("cpu"))
    assert pick_precision(precision, torch.device("cuda")) == precision
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {f"amx_{precision}": True})
    assert pick_precision(precision, torch.device("cpu")) == precision


def test_one_named_gpu_cannot_serve_several_processes():
    assert ComputeParams.parse({"device": "cuda:1"}).device == "cuda:1"
    with pytest.raises(tgo.TgoError, match="cuda:1 names one GPU"):
        ComputeParams.parse({"device": "cuda:1", "processes": 2})


def test_the_doctor_examines_the_repos_device(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "src/tgo").mkdir(parents=True)
    (tmp_path / "params.yaml").write_text("compute: {device: cuda}")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert "The device is 'cuda'" in command("doctor", code=1)


def test_a_batch_job_takes_what_slurm_granted(monkeypatch):
    granted = {"JOB_ID": "7", "CPUS_ON_NODE": "1", "GPUS_ON_NODE": "4", "JOB_NUM_NODES": "2"}
    for name, value in granted.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setenv("SLURMD_NODENAME", "first")
    monkeypatch.setattr("shutil.which", lambda name: name)
    spread = ComputeParams().spread()
    assert (granted_cores(), *spread[:3]) == (1, 4, 2, "first:20007")
    assert {"srun", "--nodes=2", "--cpus-per-task=1"} <= set(spread.launcher)
    assert ComputeParams(device="cpu", nodes=1).spread()[:2] == (1, 1)
    monkeypatch.setenv("SLURM_GPUS_PER_TASK", "1")
    assert {"--gpus-per-node=4", "-uSLURM_GPUS_PER_TASK"} <= set(ComputeParams().spread().launcher)
    monkeypatch.delenv("SLURMD_NODENAME")  # salloc's shell, on the login node
    assert ComputeParams().spread() == (1, 1, None, [])
    monkeypatch.setenv("SLURMD_NODENAME", "first")
    monkeypatch.setenv("SLURM_STEP_ID", "0")  # within srun, each task is on its own
    assert ComputeParams().spread() == (1, 1, None, [])


def test_the_doctor_passes_a_sound_device_and_names_a_wrong_one(monkeypatch):
    monkeypatch.setattr(checks, "IMAGES", 2)
    monkeypatch.setattr(checks, "SIDE", 32)
    # Torch takes this for another device than the CPU, so every check runs.
    monkeypatch.setattr("tgo.doctor.examine.pick_device", lambda _: torch.device("cpu", 0))
    output = command("doctor")
    assert output.count(" ok\n") == 8
    assert f"torch {torch.__version__.partition('+')[0]}" in output

    extracted = checks._extracted
    monkeypatch.setattr(checks, "_extracted", lambda *given: extracted(*given) * 1.01)
    monkeypatch.setattr(checks, "_trained", lambda *_: torch.zeros(2).view(3))
    output = command("doctor", code=1)
    assert "Features: the numbers differ" in output
    assert "The training loop: shape '[3]' is invalid" in output


@pytest.mark.parametrize(("starts", "reason"), [(False, "driver too old"), (True, "as old as")])
def test_a_card_that_cannot_be_used_is_named_and_passed_over(starts, reason, monkeypatch, capsys):
    card = {
        "device_count": 1,
        "is_available": starts,
        "get_arch_list": ["sm_75", "sm_100", "compute_120"],
        "get_device_capability": (7, 0),
        "get_device_name": "V100",
    }
    for name, value in card.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    assert pick_device("auto").type != "cuda"
    assert reason in capsys.readouterr().err
    with pytest.raises(tgo.TgoError, match="finds only"):
        pick_device("cuda")


def test_a_training_scripts_coarse_products_do_not_reach_the_features():
    images, labels = torch.randn(60, 3, 8, 8), torch.arange(60) % 3
    model, seen = cramped_model(99), []
    model.blocks[0].register_forward_hook(
        lambda *_: seen.append(torch.backends.cuda.matmul.fp32_precision)
    )
    expected = tgo.observe_model(model, [(images, labels)]).table
    torch.set_float32_matmul_precision("medium")
    try:
        found = tgo.observe_model(model, [(images, labels)]).table
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    pd.testing.assert_frame_equal(found, expected, check_exact=True)
    assert seen[-1] == "ieee"
