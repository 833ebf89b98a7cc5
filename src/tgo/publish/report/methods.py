"""A methods paragraph from a run's settings, and what to cite."""

from tgo.publish.view import View

PAPER = """@misc{kapil2026tgo3,
  author = {Kapil, Kaustubh and Upla, Kishor P.},
  title = {{TGO-III}: Semantic Geometry Observatory},
  year = {2026},
  doi = {10.13140/RG.2.2.26440.07689}
}"""
POOLING = {
    "auto": "the class token where the layer has one, and otherwise the mean over positions",
    "cls": "the first token",
    "mean": "the mean over positions",
}


def methods(view: View) -> str:
    manifest, params = view.manifest, view.manifest.params
    classes = f" in {len(view.classes):,} classes" if view.classes else " without labels"
    times = f" at {len(view.times)} checkpoints" if view.has_timeline else ""
    layers = f"{len(view.layers)} layers" if view.layers[1:] else "one layer"
    sentences = [
        _training(view),
        f"We measured {layers}{times} on {len(view.labels):,} images{classes}, with tgo "
        f"{manifest.versions.get('tgo', '')}.",
        _describe_sample(view),
        f"A layer's features are {POOLING[str(params['extract']['pooling'])]}."
        if "extract" in params
        else "",
        _probe(view),
        "Intervals are 95% intervals over images for one trained model; differences between layers "
        "and checkpoints are paired over images."
        if params.get("measure", {}).get("uncertainty")
        else "",
    ]
    if view.whole and (own := params["dynamics"]):
        sentences.append(
            f"Gradients and curvature are of the cross-entropy on up to {own['images']} images, in "
            f"evaluation mode, with {own['probes']} random probes."
        )
    return " ".join(filter(None, sentences))


def sources(view: View) -> dict[str, list[str]]:
    """The measured metrics' labels, by the work that defines them."""
    cited: dict[str, list[str]] = {}
    for name, info in view.manifest.metrics.items():
        if info.source and not name.endswith("_to_last"):
            cited.setdefault(info.source, []).append(info.label)
    return dict(sorted(cited.items()))


def _describe_sample(view: View) -> str:
    sample = view.manifest.sampling.get(view.manifest.sets[0])
    if sample is None or sample.drawn_count == sample.available_count:
        return ""
    is_balanced = view.manifest.params.get("data", {}).get("balanced")
    balance = ", with classes as equal in size as that limit allows" if is_balanced else ""
    return (
        f"They are a random sample of at most {sample.limit:,} out of "
        f"{sample.available_count:,} images{balance}."
    )


def _training(view: View) -> str:
    model, train = (view.manifest.params.get(key, {}) for key in ("model", "train"))
    name = model.get("name")
    if name == "vit":
        name = (
            f"a Vision Transformer of depth {model['depth']} and width {model['width']}, "
            f"with {model['heads']} heads and patches of {model['patch']} pixels"
        )
    if not train.get("epochs"):
        origin = (
            " with its published weights"
            if model.get("pretrained") or model.get("weights") == "pretrained"
            else ""
        )
        return f"The model is {name}{origin}." if name else ""
    decayed = "all parameters" if train.get("decay") == "all" else "all but norms and biases"
    return (
        f"We {'fine-tuned' if model['pretrained'] else 'trained'} {name} "
        f"for {train['epochs']} epochs "
        f"with AdamW (batch size {train['batch_size']}, "
        f"learning rate {train['lr']:g} under a cosine "
        f"schedule with a {train['warmup_epochs']:g}-epoch warm-up, weight decay "
        f"{train['weight_decay']:g} on {decayed}, label smoothing {train['label_smoothing']:g}, "
        f"seed {train['seed']})."
    )


def _probe(view: View) -> str:
    measure = view.manifest.params.get("measure")
    if not measure or "probe_accuracy" not in view.metrics:
        return ""
    paper = measure["protocol"] == "paper"
    kind = {"ridge": "ridge classifier", "logistic": "logistic regression"}[str(measure["probe"])]
    penalty = (
        ""
        if measure["probe"] != "ridge"
        else " with a penalty of 1"
        if paper
        else " whose penalty is set by generalised cross-validation"
    )
    tested = (
        "on one stratified 80/20 split" if paper else "by five-fold stratified cross-validation"
    )
    if measure["probe_fit"] == "train":
        tested = "on these images after being fitted on training images"
    balanced = " Accuracies are means over classes." if view.is_balanced("probe_accuracy") else ""
    return (
        f"The linear probe is a {kind} on standardised features{penalty}, "
        f"tested {tested}.{balanced}"
    )
