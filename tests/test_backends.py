"""The geometry on torch tensors agrees with NumPy. CPU tensors stand in where there is no GPU."""

from types import SimpleNamespace

import faiss
import numpy as np
import pandas as pd
import pytest
import timm
import torch
from scipy.spatial import KDTree
from support import blobs
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import tgo
from tgo.doctor.metrics import _extract_features
from tgo.formats.results import TABLES
from tgo.geometry import backend, registry, search
from tgo.geometry.space import Space
from tgo.measure import device as measure_device
from tgo.measure.params import MeasureParams
from tgo.measure.plan import Plan
from tgo.measure.run import measure_in_memory

CUDA_MARKS = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
FLOAT32_METRICS = ["cka", "svcca"]


class RejectHostArrays(TorchFunctionMode):
    """Raises where a CPU tensor meets a NumPy array, as a CUDA tensor would."""

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        operands = [args, kwargs]
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            operands = args[2:]  # indices may be on the host
        is_mixed = any(isinstance(leaf, np.ndarray) for leaf in tree_leaves(operands))
        if function is torch.Tensor.__array__ or (is_mixed and function is not torch.tensor):
            raise TypeError(f"{function} mixes a tensor with a NumPy array")
        return function(*args, **kwargs or {})


@pytest.fixture(params=["cpu:0", pytest.param("cuda:0", marks=CUDA_MARKS)])
def device(request, monkeypatch):
    """The `device` argument that selects the torch backend."""
    if request.param == "cuda:0":
        yield request.param
        return
    monkeypatch.setattr(
        "tgo.measure.plan.select_device", lambda choice, _: None if choice == "cpu" else "cpu"
    )
    with RejectHostArrays():
        yield request.param


def make_layers(counts, feature_count=12):
    features, labels = blobs(counts, feature_count)
    noise = np.random.default_rng(1).standard_normal((3, *features.shape))
    return {f"block_{index}": features + noise[index] / (1 + index) for index in range(3)}, labels


def assert_results_agree(actual, expected):
    """Values are float64. Intervals and the scores per image may use float32 products."""
    is_float32 = expected.geometry.metric.isin(FLOAT32_METRICS)
    values = (results.geometry.value[~is_float32] for results in (actual, expected))
    np.testing.assert_allclose(*values, rtol=1e-8, atol=1e-10)
    for name in TABLES:
        tables = getattr(actual, name), getattr(expected, name)
        pd.testing.assert_frame_equal(*tables, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("counts", "feature_count", "options"),
    [
        ((40, 40, 40, 40), 12, {}),
        ((40, 40, 40, 40), 12, {"protocol": "paper"}),
        ((1, 3, 25, 60, 300), 12, {}),
        ((15, 15, 20), 80, {}),
        ((15, 15, 20), 80, {"protocol": "paper"}),
        ((1, 1), 3, {}),
    ],
)
def test_every_table_agrees_with_numpy(device, counts, feature_count, options):
    layers, labels = make_layers(counts, feature_count)
    expected = tgo.observe(layers, labels, **options).results
    assert_results_agree(tgo.observe(layers, labels, device=device, **options).results, expected)


def test_small_chunks_duplicates_and_other_sets_agree_with_numpy(device, monkeypatch):
    monkeypatch.setattr(measure_device, "MAX_DEVICE_CHUNK_SIZE", 2**9)
    monkeypatch.setattr(measure_device, "MIN_DEVICE_CHUNK_SIZE", 2**9)
    features, labels = blobs((90, 100, 110))
    features[7], features[9] = features[3], features[5] * (1 + 1e-7)
    labels[20:25] = -1
    sets = {"shifted": (features[200:] + 0.5, labels[200:])}
    arguments = features[:200].astype(np.float32), labels[:200]
    expected = tgo.observe(*arguments, sets=sets).results
    assert expected.images.copy_of.notna().sum() == 2
    assert_results_agree(tgo.observe(*arguments, sets=sets, device=device).results, expected)


@pytest.fixture(scope="module")
def features():
    torch.manual_seed(0)
    options = {"img_size": 8, "patch_size": 4, "depth": 3, "embed_dim": 12}
    model = timm.create_model("vit_tiny_patch16_224", **options)
    return _extract_features(model, torch.randn(80, 3, 8, 8), torch.arange(80) % 4)


def test_metrics_of_tokens_and_blocks_agree_with_numpy(features, device):
    actual, expected = (
        measure_in_memory(Plan(features, MeasureParams(), name)) for name in (device, "cpu")
    )
    assert set(expected.geometry.dropna(subset="value").metric) >= {"mlp_gain", "update_turn"}
    assert_results_agree(actual, expected)


def test_groups_agree_with_numpy(device):
    layers, labels = make_layers((60, 70, 80))
    groups = np.arange(len(labels)) // 3
    actual, expected = (
        tgo.observe(layers, labels, groups=groups, device=name).results for name in (device, "cpu")
    )
    assert_results_agree(actual, expected)


def test_logistic_probe_agrees_with_numpy(device):
    features, labels = blobs((80, 90, 100), separation=0.5)
    options = {"metrics": ["probe_accuracy"], "probe": "logistic"}
    actual, expected = (tgo.observe(features, labels, device=d, **options) for d in (device, "cpu"))
    assert (actual.images.predicted != expected.images.predicted).sum() <= 1


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.int16])
def test_tensors_of_any_dtype_are_accepted(device, dtype):
    features, labels = blobs()
    tensor = torch.tensor(100 * features).to(device, dtype)
    options = {"metrics": ["fisher_ratio", "rankme", "probe_accuracy"]}
    expected = tgo.observe(tensor.double().cpu().numpy(), labels, **options).results
    assert_results_agree(tgo.observe(tensor, labels, device=device, **options).results, expected)
    tensor = tensor.float()
    tensor[17, 2] = np.nan
    with pytest.raises(tgo.TgoError, match="NaN or infinity in row 17"):
        tgo.observe(tensor, labels, device=device)


@pytest.mark.parametrize("offset", [0, 1000])
def test_neighbor_sets_are_exact(device, offset):
    """Tight clusters make float32 distances useless, and wide tiles take the grouped top-k."""
    rng = np.random.default_rng(0)
    features = rng.standard_normal((2611, 8)) + offset
    features[:200] = features[0] + 1e-5 * rng.standard_normal((200, 8))
    euclidean, cosine = Space(backend.to_device(features, device)).graphs
    directions = features / np.linalg.norm(features, axis=1, keepdims=True)

    expected = KDTree(features).query(features, 31)[1][:, 1:]
    np.testing.assert_array_equal(np.sort(euclidean.found), np.sort(expected))
    expected = KDTree(directions).query(directions, 21)[1][:, 1:]
    np.testing.assert_array_equal(np.sort(cosine.found[200:]), np.sort(expected[200:]))


@pytest.mark.parametrize("is_transposed", [False, True])
def test_top_k_equals_a_sort(device, is_transposed):
    values = np.random.default_rng(0).standard_normal((1003, 1003))
    values[0, -3:] = values[-3:, 0] = -9, -8, -7  # in the columns that no group holds
    tensor = backend.to_device(values, device)
    values, tensor = (values.T, tensor.T) if is_transposed else (values, tensor)
    smallest, indices = map(backend.to_numpy, backend.find_top_k(tensor, 5))
    np.testing.assert_array_equal(indices, values.argsort(axis=1)[:, :5])
    np.testing.assert_array_equal(smallest, np.sort(values)[:, :5])


def test_custom_metrics_get_numpy_arrays(device, monkeypatch):
    registry.select()
    monkeypatch.setattr(registry, "_METRICS", dict(registry._METRICS))

    @tgo.metric("Of arrays")
    def of_arrays(features, labels):
        return np.linalg.norm(features[labels == 0])

    @tgo.metric("Of a cloud")
    def of_cloud(cloud):
        return np.linalg.norm(cloud.means)

    @tgo.metric("Of a pair", shape="pair")
    def of_pair(pair):
        return np.linalg.norm(pair.cosines)

    @tgo.metric("Of a step", shape="step")
    def of_step(step):
        return np.linalg.norm(step.back(1)) + np.linalg.norm(step.after.centred)

    layers, labels = make_layers((20, 20))
    metrics = ["of_arrays", "of_cloud", "of_pair", "of_step"]
    actual, expected = (
        tgo.observe(layers, labels, metrics=metrics, device=d) for d in (device, "cpu")
    )
    assert set(expected.table.dropna(subset="value").metric) == set(metrics)
    pd.testing.assert_frame_equal(actual.table, expected.table)


@pytest.mark.parametrize(("max_chunk_size", "is_on_cpu"), [(2**16, False), (0, True)])
def test_out_of_memory_shrinks_chunks_then_falls_back(
    device, max_chunk_size, is_on_cpu, monkeypatch, capsys
):
    features, labels = blobs()
    expected, find_top_k = tgo.observe(features, labels).results, search.find_top_k

    def find_top_k_or_fail(values, k):
        if backend.get_chunk_size(values, 0) > max_chunk_size:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return find_top_k(values, k)

    monkeypatch.setattr(search, "find_top_k", find_top_k_or_fail)
    assert_results_agree(tgo.observe(features, labels, device=device).results, expected)
    assert ("Measuring on the CPU" in capsys.readouterr().err) == is_on_cpu


def test_faiss_gpu_gets_the_device_index_and_its_limits(monkeypatch):
    calls, errors, free_bytes = [], [], [2**33]

    def knn_gpu(_resources, queries, base, k, device):
        calls.append((k, device))
        if errors:
            raise RuntimeError(errors.pop())
        return faiss.knn(queries, base, k)

    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 2)
    monkeypatch.setattr(faiss, "knn_gpu", knn_gpu)
    monkeypatch.setattr(search, "_get_faiss_resources", SimpleNamespace)
    base = np.random.default_rng(0).random((1100, 20), np.float32)
    ((_, expected),) = search.search(base, 3)
    assert calls == []

    monkeypatch.setattr(search, "get_device", lambda _: "cuda:1")
    monkeypatch.setattr(search, "get_free_memory", lambda _: free_bytes[-1])
    tensor = torch.from_numpy(base)
    np.testing.assert_array_equal(search.search(tensor, 3)[0][1], expected)
    search.search(tensor, 1025)
    free_bytes.append(2**20)
    search.search(tensor, 3)
    free_bytes.pop()
    assert calls == [(3, 1)]

    errors.append("Error in StandardGpuResourcesImpl::allocMemory: cudaMalloc error")
    np.testing.assert_array_equal(search.search(tensor, 3)[0][1], expected)
    errors.append("Error in bfKnn: an illegal access")
    with pytest.raises(RuntimeError, match="illegal"):
        search.search(tensor, 3)


def test_auto_selects_a_gpu_only_for_large_layers(monkeypatch):
    monkeypatch.setattr(measure_device, "resolve_device", lambda _: torch.device("cuda", 1))
    assert measure_device.select_device("auto", [(1000, 384)] * 14) is None
    assert measure_device.select_device("auto", [(1000, 384), (50_000, 1024)]) == "cuda:1"
    assert measure_device.select_device("auto", [(200_001, 2)]) == "cuda:1"
    assert measure_device.select_device("cuda:1", [(10, 2)]) == "cuda:1"
    assert measure_device.select_device("cpu", [(50_000, 1024)]) is None
