"""Loaders as people write them give the answer of a plain one, or a refusal with the cause."""

import numpy as np
import pytest
import torch
import zarr
from support import blobs, image_folder, values
from torch import nn
from torch.utils import data
from torchvision import datasets, transforms

import tgo

X, Y = (torch.tensor(array) for array in blobs())
X, INDEX = X.float(), torch.arange(120)
PAIRS = data.TensorDataset(X, Y)


def fisher(loader, **options):
    model = nn.Sequential(nn.Identity(), nn.Linear(12, 2))
    return values(
        tgo.observe_model(model, loader, ["0"], metrics=["fisher_ratio"], **options)
    ).item()


def expected(rows=slice(None)):
    return pytest.approx(values(tgo.observe(X[rows], Y[rows], metrics=["fisher_ratio"])).item())


def loader(*tensors, **options):
    return data.DataLoader(data.TensorDataset(*tensors), 50, **options)


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(PAIRS)


class Noisy(data.Dataset):
    def __len__(self):
        return 120

    def __getitem__(self, row):
        return X[row] * (-1 if np.random.rand() < 0.5 else 1), Y[row]


class OwnLoader(data.DataLoader):
    pass


WHOLE = {
    "dict": lambda: [{"pixel_values": X, "labels": Y, "weight": INDEX, "id": INDEX}],
    "numpy": lambda: [(X.double().numpy(), Y.numpy())],
    "names": lambda: [(X, tuple("abcd"[label] for label in Y))],
    "index in the middle": lambda: loader(X, INDEX, Y),
    "index last": lambda: loader(X, Y, INDEX),
    "drop_last": lambda: loader(X, Y, drop_last=True, shuffle=True),
    "streamed with drop_last": lambda: data.DataLoader(Stream(), 50, drop_last=True),
    "distributed": lambda: loader(X, Y, sampler=data.DistributedSampler(PAIRS, 4, 1)),
    "weighted": lambda: loader(X, Y, sampler=data.WeightedRandomSampler(Y + 1.0, 70)),
    "own batches": lambda: data.DataLoader(PAIRS, batch_sampler=INDEX.flip(0).split(7)),
    "generator": lambda: zip(X.split(1), Y.split(1), strict=True),
}


@pytest.mark.parametrize("kind", WHOLE)
def test_every_image_is_measured_once(kind):
    assert fisher(WHOLE[kind]()) == expected()


def test_a_sampler_that_chooses_a_subset_is_kept_to():
    assert fisher(loader(X, Y, sampler=data.SubsetRandomSampler(range(60)))) == expected(slice(60))


REFUSED = {
    "several views": lambda: [([X, X], Y)],
    "several views of": lambda: loader(X, X + 1, Y),
    "2 of them could be the labels": lambda: loader(X, Y, Y % 2),
    "Is it their index": lambda: loader(X, INDEX),
    "keys photo, kind": lambda: [{"photo": X, "kind": Y}],
    "augments at random": lambda: data.DataLoader(Noisy(), 1),
    "it augments": lambda: OwnLoader(Noisy(), 50),
    "drops its last batch": lambda: OwnLoader(PAIRS, 50, drop_last=True),
    "DistributedSampler gives": lambda: OwnLoader(
        PAIRS, sampler=data.DistributedSampler(PAIRS, 2, 0)
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_loader_that_would_mislead_is_refused(message):
    with pytest.raises(tgo.TgoError, match=message):
        fisher(REFUSED[message]())


def test_batch_says_what_to_take():
    assert fisher([{"photo": X, "kind": Y}], batch=lambda b: (b["photo"], b["kind"])) == expected()


def test_an_image_folders_paths_are_the_ids(tmp_path):
    folder = datasets.ImageFolder(image_folder(tmp_path / "images"), transforms.ToTensor())
    some = data.DataLoader(data.Subset(folder, range(5, 25)), 8, shuffle=True)
    model = nn.Sequential(nn.Conv2d(3, 4, 1))
    tgo.Recorder(model, some, ["0"], out=tmp_path / "out", metrics=["fisher_ratio"]).record()
    store = zarr.open(tmp_path / "out/features.zarr")
    assert store["image_ids"][:].tolist()[4:6] == ["blue/009.png", "green/000.png"]
    assert store.attrs["classes"] == ["blue", "green", "red"]


def test_augmentation_is_found_behind_a_shuffle_that_tgo_cannot_undo():
    assert fisher(OwnLoader(PAIRS, 50, shuffle=True)) == expected()
    with pytest.raises(tgo.TgoError, match="augments at random"):
        fisher(OwnLoader(Noisy(), 50, shuffle=True))


def test_labels_in_a_column_do_not_lose_to_another_item():
    assert fisher(loader(X, Y[:, None], INDEX)) == expected()
    with pytest.raises(tgo.TgoError, match="batch="):
        fisher(loader(X, Y[:, None], INDEX % 2))


def test_views_stacked_on_an_axis_are_named():
    views = [(torch.rand(8, 2, 3, 4, 4), torch.arange(8) % 2)]
    with pytest.raises(tgo.TgoError, match="several views"):
        tgo.observe_model(nn.Sequential(nn.Conv2d(3, 5, 1)), views, ["0"])
