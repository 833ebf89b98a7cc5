"""Pins tgo's libraries in an experiment repo's requirements.txt."""

import re
from importlib.metadata import distributions, requires, version

# The name, with any extras, and the version of an exact pin.
REQUIREMENT = re.compile(
    r"\s*(?P<name>\w[\w.-]*)(?:\s*\[[^]]*\])?(?:\s*==\s*(?P<version>[\w.!]+))?"
)


def pin_requirements(text: str = "") -> str:
    """Return `text` with each of tgo's libraries at its installed version.

    Missing libraries are appended. Other packages, comments, options, ranges, URLs and pins with
    a local version such as `+cpu` are the user's, and stay as they are.
    """
    installed_names = {_normalize_name(name): name for name in _list_dependencies()}
    lines, listed_names = [], set()
    for line in text.splitlines():
        match = REQUIREMENT.match(line)
        if match and (key := _normalize_name(match["name"])) in installed_names:
            listed_names.add(key)
            is_same_build = key != "faiss" or match["name"] == installed_names[key]
            is_plain_pin = match["version"] and re.fullmatch(r"\s*([#;].*)?", line[match.end() :])
            if is_same_build and is_plain_pin:
                prefix, suffix = line[: match.start("version")], line[match.end() :]
                line = prefix + _get_version(installed_names[key]) + suffix
        lines.append(line)
    missing_names = (name for key, name in installed_names.items() if key not in listed_names)
    lines += [f"{name}=={_get_version(name)}" for name in missing_names]
    return "\n".join(lines) + "\n"


def _list_dependencies() -> list[str]:
    lines = (line for line in requires("tgo") or [] if "extra ==" not in line)
    names = [re.split(r"[^\w.-]", line)[0] for line in lines]
    has_faiss_gpu = any(distributions(name="faiss-gpu"))
    return ["faiss-gpu" if name == "faiss-cpu" and has_faiss_gpu else name for name in names]


def _normalize_name(name: str) -> str:
    """faiss-cpu and faiss-gpu count as one package, because they overwrite each other."""
    normalized = re.sub(r"[-_.]+", "-", name).lower()
    return "faiss" if normalized.startswith("faiss-") else normalized


def _get_version(name: str) -> str:
    """Without a local part such as +cpu, which PyPI does not have."""
    return version(name).partition("+")[0]
