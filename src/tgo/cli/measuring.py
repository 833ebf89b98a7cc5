"""The commands that read, measure and compare."""

from ast import literal_eval
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tgo.errors import TgoError, listing
from tgo.launch.faults import plain_errors
from tgo.startup import lasting_imports

ModelOption = partial(Option, rich_help_panel="With a model")
Colour = tuple[float, float, float]
LabelColumns = Annotated[
    list[str] | None, Option(help="A column or array of labels; repeat it for several labellings.")
]
GroupColumn = Annotated[
    str,
    Option(
        help="A column or array of patients, clips and so on, each held out whole; or none. "
        "auto finds it by its name."
    ),
]
Layout = Annotated[str, ModelOption(help="auto, or folders to pass over tables beside them.")]
FEATURE_FILES = (".npz", ".npy", ".safetensors", ".pt", ".pth", ".zarr")


def observe(
    sources: Annotated[
        list[str],
        Argument(help="A file of features, tgo's Zarr, or models of timm or transformers."),
    ],
    out: Annotated[Path, Option(help="The folder for the tables, report and figures.")],
    labels: Annotated[Path | None, Option(help="A .npy, CSV or text file of labels.")] = None,
    label_column: LabelColumns = None,
    group_column: GroupColumn = "auto",
    layer: Annotated[
        list[str] | None, Option(help="An array or module to measure; repeat it, shallowest first.")
    ] = None,
    set_: Annotated[
        list[str] | None,
        Option(
            "--set", help="NAME=SOURCE of more to measure. Probes are fitted on one named train."
        ),
    ] = None,
    metric: Annotated[list[str] | None, Option(help="Only this metric; may be repeated.")] = None,
    metrics_from: Annotated[
        Path | None, Option(help="A Python file with your own @tgo.metric functions.")
    ] = None,
    protocol: Annotated[
        str, Option(help="default, or paper for the authors' choices.")
    ] = "default",
    probe: Annotated[str, Option(help="ridge or logistic.")] = "ridge",
    uncertainty: Annotated[bool, Option(help="Add intervals and chance levels.")] = True,
    seed: Annotated[int, Option(help="Of the sample and the probe's folds.")] = 0,
    figures: Annotated[str, Option(help="Any of png,pdf,svg, or none.")] = "png",
    pictures: Annotated[bool, Option(help="Keep thumbnails of your images in the output.")] = True,
    device: Annotated[
        str, Option(help="Of the model and the metrics: auto, cpu, cuda, cuda:N or mps.")
    ] = "auto",
    dynamics: Annotated[bool, ModelOption(help="Also measure gradients and curvature.")] = False,
    images: Annotated[str | None, ModelOption(help="An image folder or table.")] = None,
    layout: Layout = "auto",
    checkpoints: Annotated[
        Path | None, ModelOption(help="A file or folder of weights. Default: the pretrained ones.")
    ] = None,
    weights: Annotated[
        str | None, ModelOption(help="Which of a checkpoint's sets of weights, such as ema.")
    ] = None,
    from_scratch: Annotated[
        bool, ModelOption("--from-scratch", help="The checkpoints start from random weights.")
    ] = False,
    sample: Annotated[
        int | None, ModelOption(help="Most images to measure. Default: 5000.")
    ] = None,
    train_too: Annotated[
        bool, ModelOption(help="Measure a source's training split too, as the set train.")
    ] = True,
    image_size: Annotated[int | None, ModelOption(help="Default: the model's own.")] = None,
    crop: Annotated[
        float | None, ModelOption(min=0.5, max=1, help="The centre share kept.")
    ] = None,
    mean: Annotated[Colour | None, ModelOption(help="Default: the model's own.")] = None,
    std: Annotated[Colour | None, ModelOption(help="Default: the model's own.")] = None,
    option: Annotated[
        list[str] | None, ModelOption(help="KEY=VALUE for timm.create_model; may be repeated.")
    ] = None,
) -> None:
    """Measure saved features, or one or several models on your images."""
    with plain_errors():
        with lasting_imports():
            from tgo.api import command
            from tgo.api.observe import measure_params, split_metrics
            from tgo.measure.own_metrics import load_own_metrics
            from tgo.publish.params import PublishParams

            if images is not None:
                from tgo.adapters.named import Request
                from tgo.api.named_models import observe_models
                from tgo.prepare.params import DataParams

        if metrics_from:
            load_own_metrics(metrics_from)
        sets = _pairs("--set", set_)
        metric, backward = split_metrics(metric, dynamics) if images else (metric, None)
        params = measure_params(
            sets, metrics=metric, protocol=protocol, probe=probe, uncertainty=uncertainty, seed=seed
        )
        kinds = [] if figures == "none" else figures.split(",")
        publish = PublishParams.parse({"figures": kinds, "pictures": pictures})
        if images is None:
            path = _features_path(sources)
            for_a_model = (checkpoints, weights, sample, image_size, crop, mean, std, option)
            if any((*for_a_model, dynamics, layout != "auto", from_scratch and path.is_file())):
                raise TgoError(f"{path} holds features, so the options for a model do not apply.")
            if not path.is_dir():
                command.observe_files(
                    path,
                    labels,
                    layer or [],
                    label_column or [],
                    group_column,
                    sets,
                    out,
                    params,
                    publish,
                    device,
                )
            elif any((labels, label_column, group_column != "auto", layer, sets)):
                raise TgoError(
                    f"{path} has its own labels, groups, layers and sets. Leave out those options."
                )
            else:
                command.observe_store(path, from_scratch, out, params, publish, device)
            return _show(out)

        if labels:
            raise TgoError("--images gives the labels. Leave out --labels.")
        if from_scratch and not (checkpoints or Path(sources[0]).is_dir()):
            raise TgoError("--from-scratch is about checkpoints. Give --checkpoints.")
        if sources[1:] and (checkpoints or layer):
            raise TgoError("--checkpoints and --layer are for one model at a time.")
        options = {key: _literal(value) for key, value in _pairs("--option", option).items()}
        requests = [
            Request(s, checkpoints, weights, image_size, crop, mean, std, options, from_scratch)
            for s in sources
        ]
        about = {"source": images, "label_columns": label_column or None, "layout": layout}
        data = DataParams.parse(
            about | {"group_column": group_column, "sample": sample or 5000, "seed": seed}
        )
        if sources[1:]:
            _check_backbone_output(out)
        costs = observe_models(
            requests, data, sets, layer or None, device, out, params, backward, publish, train_too
        )
        return _show_backbones(costs, out) if sources[1:] else _show(out)


def inspect(
    source: Annotated[str, Argument(help="An image folder, a table, or a file of features.")],
    label_column: LabelColumns = None,
    group_column: GroupColumn = "auto",
    layout: Layout = "auto",
) -> None:
    """Say how tgo reads a source, and what it would leave out."""
    with plain_errors():
        if source.lower().endswith(FEATURE_FILES):
            from tgo.sources.feature_files import read_features

            path = _features_path([source])
            print(read_features(path, None, (), label_column or (), group_column).account())
        else:
            from tgo.prepare.params import DataParams

            about = {"source": source, "label_columns": label_column or None, "layout": layout}
            print(DataParams.parse(about | {"group_column": group_column}).listing().account())


def compare(
    runs: Annotated[
        list[str],
        Argument(help="Experiments, revisions, `workspace` or result folders; the baseline first."),
    ],
    out: Annotated[Path, Option(help="The folder for the page and tables.")] = Path("comparison"),
) -> None:
    """Say whether runs differ by more than their images and seeds would make them."""
    with plain_errors():
        from tgo.compare.comparison import compare

        print(f"{compare(runs, out)}\n\nComparison: {out / 'compare.html'}")


def _features_path(sources: list[str]) -> Path:
    path = Path(sources[0])
    if not path.exists():
        is_file = path.name.lower().endswith(FEATURE_FILES)
        raise TgoError(f"{path} does not exist." + ("" if is_file else " A model needs --images."))
    if sources[1:]:
        raise TgoError(
            f"Give one file of features, not {listing(sources)}. "
            "`tgo compare` takes several results."
        )
    return path


def _show(out: Path) -> None:
    from tgo.api.observation import load

    print(f"{load(out)}\n\nReport: {out / 'report.html'}")


def _check_backbone_output(output_directory: Path) -> None:
    from tgo.compare.backbones import RANKING_FILE
    from tgo.compare.comparison import COMPARISON_FILES
    from tgo.formats.output_directory import OutputDirectory

    OutputDirectory(output_directory, "backbones").check_writable([RANKING_FILE])
    OutputDirectory(output_directory, "comparison").check_writable(COMPARISON_FILES)


def _show_backbones(costs: dict[Path, float], out: Path) -> None:
    from tgo.compare.backbones import rank_backbones, recommend
    from tgo.compare.comparison import compare

    if len(table := rank_backbones(costs, out)):
        print(
            f"{recommend(table)}\n\n{table.to_string(index=False, float_format='{:.4g}'.format)}\n"
        )
    compare([str(folder) for folder in costs], out)
    print(f"Comparison: {out / 'compare.html'}. Each model's report is in its folder there.")


def _pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    pairs = {}
    for item in given or []:
        key, _, pairs[key] = item.partition("=")
        if not pairs[key]:
            raise TgoError(f"{flag} is {item!r}, but should be NAME=VALUE.")
    return pairs


def _literal(text: str) -> Any:
    with suppress(ValueError, SyntaxError):
        return literal_eval(text)
    return text


def doctor(
    device: Annotated[
        str | None, Option(help="auto, cpu, cuda, cuda:N or mps. In a repo, compute.device.")
    ] = None,
) -> None:
    """Show what is installed and used, and check the device's numbers against the CPU's."""
    with plain_errors():
        from tgo.doctor.examine import examine

        examine(device)
