"""Gradients and curvature of the default model, by tgo and by its peers."""

import numpy as np
import torch
from timer import as_in_a_stage
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector

from tgo.adapters.adapter import adapt
from tgo.dynamics.curvature import top_eigenvalue
from tgo.dynamics.gradients import gram_matrices
from tgo.dynamics.hessian import Hessian
from tgo.dynamics.loss import Loss
from tgo.models.device import pick_device, whole_float32
from tgo.models.params import ModelParams
from tgo.models.spec import build, resolve
from tgo.sources.listing import list_source

IMAGES, PRODUCTS = 256, 5
DEVICE = pick_device("auto")


def setting():
    """After a few steps of training, so that the top eigenvalue is not that of a random model."""
    entries = list_source("builtin/fashion-mnist-sample").entries[:IMAGES]
    pixels = torch.tensor(np.stack([entry.image for entry in entries]))
    images = (pixels[:, None] / 127.5 - 1).expand(-1, 3, -1, -1).contiguous()
    labels = torch.tensor(np.unique([entry.label for entry in entries], return_inverse=True)[1])
    torch.manual_seed(0)
    model = build(resolve(ModelParams(), 10)).eval()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    for rows in torch.arange(IMAGES).repeat(4).split(32):
        cross_entropy(model(images[rows]), labels[rows]).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.to(DEVICE), images.to(DEVICE), labels.to(DEVICE)


def directions(model):
    """They leave the norms alone, whose curvature curvlinops gets wrong under torch 2.14."""
    free = [torch.full_like(w, "norm" not in name) for name, w in model.named_parameters()]
    mask = parameters_to_vector(free)
    vectors = torch.randn(PRODUCTS, len(mask), generator=torch.Generator().manual_seed(1))
    return list(vectors.to(DEVICE) * mask)


def ours(work):
    model, images, labels = setting()
    loss, vectors = Loss(adapt(model), images, labels), directions(model)

    as_in_a_stage()

    def run():
        with loss.running():
            if work == "gram":
                return gram_matrices(loss, {"all": loss.weights})["all"][0]
            hessian = Hessian(loss)
            if work == "top":
                return [top_eigenvalue(hessian, torch.Generator().manual_seed(0)).value]
            return [float(v @ p) for v, p in zip(vectors, hessian.times(vectors), strict=True)]

    return run


def by_curvlinops(work):
    from curvlinops import HessianLinearOperator
    from scipy.sparse.linalg import eigsh

    model, images, labels = setting()
    vectors = directions(model)

    @whole_float32()
    @sdpa_kernel(SDPBackend.MATH)
    def run():
        given = model, torch.nn.CrossEntropyLoss(), list(model.parameters()), [(images, labels)]
        hessian = HessianLinearOperator(*given, check_deterministic=False)
        if work == "top":
            return eigsh(hessian.to_scipy(), 1, which="LA", ncv=6, tol=0.01)[0]
        if DEVICE.type == "cuda":  # where its matrix product, which is batched, is faster
            matrix = torch.stack(vectors, dim=1)
            return (matrix * (hessian @ matrix)).sum(0).tolist()
        return [float(v @ (hessian @ v)) for v in vectors]

    return run


def by_pyhessian(work):
    from pyhessian import hessian, hessian_vector_product

    model, images, labels = setting()
    vectors, sizes = directions(model), [weight.numel() for weight in model.parameters()]

    @whole_float32()
    @sdpa_kernel(SDPBackend.MATH)
    def run():
        model.zero_grad()
        found = hessian(model, torch.nn.CrossEntropyLoss(), (images, labels), cuda=images.is_cuda)
        if work == "top":
            torch.manual_seed(0)
            return found.eigenvalues(tol=0.01)[0]

        def product(vector):
            parts = [p.view_as(w) for p, w in zip(vector.split(sizes), found.params, strict=True)]
            return torch.cat(
                [p.flatten() for p in hessian_vector_product(found.gradsH, found.params, parts)]
            )

        return [float(v @ product(v)) for v in vectors]

    return run


def gram_by_vmap():
    model, images, labels = setting()
    weights = {name: weight.detach() for name, weight in model.named_parameters()}

    def loss(weights, image, label):
        return cross_entropy(torch.func.functional_call(model, weights, image[None]), label[None])

    @whole_float32()
    @sdpa_kernel(SDPBackend.MATH)
    def run():
        parts = torch.vmap(torch.func.grad(loss), (None, 0, 0))(weights, images, labels).values()
        return sum(part.flatten(1) @ part.flatten(1).T for part in parts)[0].cpu().numpy()

    return run
