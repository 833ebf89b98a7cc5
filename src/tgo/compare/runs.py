"""Finds runs by folder or revision, and pools those that differ only in seed."""

import json
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from tgo.compare.images import have_same_images
from tgo.console import say
from tgo.errors import TgoError
from tgo.formats import results
from tgo.formats.manifest import CLASS
from tgo.publish.view import View

PATH_KEYS = ("data.source", "model.weights")  # parameters whose content is compared instead


@dataclass(frozen=True)
class Run:
    name: str
    view: View
    whole: results.Results  # with every set and labelling

    def at(self, set_: str, labelling: str) -> Run:
        """A run with only one of either stands for any."""
        manifest = self.whole.manifest
        keys = manifest.keys(set_, labelling)
        chosen = self.whole.select(keys.get("set"), keys.get("labelling"))
        return replace(self, view=View(chosen))

    def params(self, seeds: bool) -> dict[str, Any]:
        """Flat, as `section.key`: either the seeds, or all the others."""
        return {
            f"{section}.{key}": value
            for section, values in self.view.manifest.params.items()
            for key, value in values.items()
            if (key == "seed") == seeds
        }

    def has_the_model_of(self, other: Run) -> bool:
        """By the weights' hashes or, for results without one, by the parameters."""
        manifests = self.view.manifest, other.view.manifest
        hashes = {manifest.hashes.weights for manifest in manifests}
        if None not in hashes:
            return len(hashes) == 1
        a, b = ({key: m.params.get(key) for key in ("model", "train")} for m in manifests)
        model = a["model"]
        # File names do not identify weights.
        return a == b and model is not None and not isinstance(model.get("weights"), list)

    @property
    def model_name(self) -> str:
        return str(self.view.manifest.params.get("model", {}).get("name", self.name))


@dataclass(frozen=True)
class Group:
    label: str
    runs: list[Run]

    @property
    def title(self) -> str:
        return self.label + (f" ({len(self.runs)} seeds)" if len(self.runs) > 1 else "")

    def at(self, set_: str, labelling: str) -> Group:
        return Group(self.label, [run.at(set_, labelling) for run in self.runs])

    def shares_images_with(self, other: Group) -> bool:
        """Whether every run is known to have the same images."""
        first, *others = (run.view for run in (*self.runs, *other.runs))
        return all(have_same_images(first, view) for view in others)


def open_run(name: str, scratch: Path) -> Run:
    """`name` is a results folder, `workspace`, or a Git revision or DVC experiment."""
    folder = Path("." if name == "workspace" else name)
    if name != "workspace" and not (results.find(folder) / results.MANIFEST).exists():
        folder = _fetch(name, scratch)
    whole = results.Results.read(results.find(folder), all_classes=False)
    return Run(name, View(whole), whole)


def shared_parts(runs: list[Run]) -> list[tuple[str, str]]:
    """The sets and labellings that all runs have, in the first one's order."""
    manifests = [run.whole.manifest for run in runs]
    sets = [name for name in manifests[0].sets if all(name in m.sets for m in manifests)]
    several = [list(m.labellings) for m in manifests if len(m.labellings) > 1]
    labellings = [name for name in (several or [[CLASS]])[0] if all(name in s for s in several)]
    for manifest in manifests:  # a lone labelling has no name, and is known by its classes
        if several and len(manifest.labellings) == 1:
            named = next(m.labellings for m in manifests if len(m.labellings) > 1)
            labellings = [name for name in labellings if named[name] == manifest.classes][:1]
    if not (sets and labellings):
        raise TgoError("These runs have no set and labelling in common.")
    return list(product(sets, labellings))


def group_runs(runs: list[Run]) -> list[Group]:
    pools: list[list[Run]] = []
    seen: dict[str, str] = {}
    for run in runs:
        table = run.whole.manifest.sha256["geometry.csv"]
        if table in seen:
            say(f"{run.name} has the same results as {seen[table]}, and counts once.")
        elif pool := next(
            (pool for pool in pools if all(_are_replicates(run, r) for r in pool)), None
        ):
            pool.append(run)
        else:
            pools.append([run])
        seen.setdefault(table, run.name)

    settings = [pool[0].params(seeds=False) for pool in pools]
    keys = dict.fromkeys(
        key for setting in settings for key in setting if all(key in s for s in settings)
    )
    varied = [k for k in keys if len({json.dumps(s.get(k)) for s in settings}) > 1]
    labels = [", ".join(f"{key}={setting.get(key)}" for key in varied) for setting in settings]
    models, names = ([getattr(pool[0], key) for pool in pools] for key in ("model_name", "name"))
    fitting = [labels] if all(0 < len(label) <= 60 for label in labels) else []
    labels = next((each for each in (models, *fitting) if len(set(each)) == len(each)), names)
    return [Group(label, pool) for label, pool in zip(labels, pools, strict=True)]


def _are_replicates(a: Run, b: Run) -> bool:
    """Whether two runs differ only in seed. If their content differs too, say so."""
    settings_a, settings_b = (
        {key: value for key, value in run.params(seeds=False).items() if key not in PATH_KEYS}
        for run in (a, b)
    )
    seeds_a, seeds_b = a.params(seeds=True), b.params(seeds=True)
    if (
        settings_a != settings_b
        or all(seeds_a.get(key) == seeds_b.get(key) for key in ("data.seed", "train.seed"))
        or (a.view.steps, a.view.layers) != (b.view.steps, b.view.layers)
    ):
        return False
    first, second = a.view.manifest, b.view.manifest
    has_same_source = first.hashes.source and first.hashes.source == second.hashes.source
    is_same_by_part = {
        "weights": "train" in first.params or a.has_the_model_of(b),
        "data": has_same_source or first.data_hash == second.data_hash,
        "code": first.hashes.code == second.hashes.code
        and first.versions.get("tgo") == second.versions.get("tgo"),
    }
    if parts := [part for part, is_same in is_same_by_part.items() if not is_same]:
        say(
            f"{a.name} and {b.name} are not pooled as seeds: they are not known to have the same "
            f"{' and '.join(parts)}."
        )
    return not parts


def _fetch(revision: str, folder: Path) -> Path:
    from dvc.api import DVCFileSystem
    from dvc.exceptions import DvcException
    from scmrepo.exceptions import SCMError

    folder.mkdir()
    try:
        files = DVCFileSystem(rev=revision)
        files.ls("/")
    except DvcException, SCMError:
        raise TgoError(
            f"{revision} is neither a folder of results nor a revision or experiment of this "
            "repo. `dvc exp list` shows the experiments."
        ) from None
    names = [results.MANIFEST]
    for name in names:
        try:
            files.get_file(f"/{results.FOLDER}/{name}", str(folder / name))
            if name == results.MANIFEST:
                names += results.ResultsManifest.read(folder / name).sha256
        except OSError, DvcException:
            raise TgoError(
                f"{results.FOLDER / name} of {revision} is in neither the cache nor a remote. "
                "Fetch it with `dvc pull` or `dvc exp pull`, or run that revision."
            ) from None
    return folder
