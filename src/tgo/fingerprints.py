"""Hashes of code by its content, which say whether two results came from the same code."""

import ast
import dis
import hashlib
import importlib
import io
import os
import pickle
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

HASH_LENGTH = 32
LIBRARY_DIRECTORIES = (sysconfig.get_path("stdlib"), str(Path(__file__).parent))


def hash_sources(paths: Iterable[Path]) -> str:
    """Hash these files and directories. Comments, docstrings and formatting do not count."""
    files = {file for path in paths for file in (path, *path.rglob("*")) if file.is_file()}
    content = hashlib.sha256()
    for file in sorted(files):
        is_hidden = file.name.startswith(".") or "__pycache__" in file.parts
        if not is_hidden and file.suffix != ".md":
            content.update(file.as_posix().encode() + _normalize_source(file))
    return content.hexdigest()[:HASH_LENGTH]


def hash_functions(functions: Iterable[Any]) -> str:
    """Hash functions with their constants, defaults, closures, globals and helpers.

    Installed libraries count by name and version. If a function refers to an object that cannot be
    pickled, the hash is random, so that no stored result is taken for its own.
    """
    try:
        return _hash_value(list(functions))
    except Exception:  # a user's `__reduce__` may raise anything
        return os.urandom(HASH_LENGTH // 2).hex()


def _normalize_source(file: Path) -> bytes:
    source = file.read_bytes()
    if file.suffix == ".py":
        with suppress(SyntaxError):
            tree = ast.parse(source)
            for node in ast.walk(tree):
                if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                    node.value = ast.Constant(None)
            return ast.dump(tree).encode()
    return source


def _hash_value(value: object) -> str:
    _ContentPickler(buffer := io.BytesIO()).dump(value)
    return hashlib.sha256(buffer.getbuffer()).hexdigest()[:HASH_LENGTH]


class _ContentPickler(pickle.Pickler):
    """Writes the user's code by content, and alike in every process. Nothing loads its output."""

    def persistent_id(self, obj: Any) -> object:
        if isinstance(obj, set | frozenset):  # the order of a set differs between processes
            return sorted(map(_hash_value, obj))
        return obj.encode(errors="surrogatepass") if type(obj) is str else None

    def reducer_override(self, obj: Any) -> Any:
        state = _describe(obj)
        # As state, which is written after the object is memoized, so that recursion ends.
        return NotImplemented if state is None else (dict, (), state)


def _describe(value: Any) -> object:
    """Return what identifies `value`, or None if its ordinary pickle does."""
    if isinstance(value, CodeType):
        return value.co_code, value.co_consts, value.co_names, value.co_exceptiontable
    if isinstance(value, ModuleType):
        return value.__name__, str(vars(value).get("__version__"))
    if isinstance(value, FunctionType):
        return _describe_function(value)
    if isinstance(value, type):
        module_file = getattr(sys.modules.get(value.__module__), "__file__", None)
        is_library = _is_library(module_file) if module_file else value.__module__ in sys.modules
        if is_library and value.__module__ != "__main__":
            return None
        members = {
            name: member
            for name, member in vars(value).items()
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
        }
        return value.__qualname__, value.__bases__, members
    if isinstance(value, property):
        return [value.fget]
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return [value.detach().cpu().double().numpy()]  # its own pickle holds a memory address
    if hasattr(type(value), "__get__") or hasattr(type(value), "cache_info"):
        # Decorators such as staticmethod and functools.cache, and the fields of a class.
        return [type(value).__name__, getattr(value, "__wrapped__", getattr(value, "func", None))]
    return None


def _describe_function(function: FunctionType) -> object:
    code = function.__code__
    if _is_library(code.co_filename):  # it may be a decorator around the user's function
        return function.__qualname__, code, getattr(function, "__wrapped__", None)
    codes = list(_iter_code(code))
    names = sorted({name for nested in codes for name in nested.co_names})
    references = [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable is not bound yet
            references.append(cell.cell_contents)
    references += _import_modules(codes, function.__globals__.get("__package__"))
    for reference in references:  # which grows, so that `package.module.name` is followed
        if isinstance(reference, ModuleType) and _is_user_module(reference):
            attributes = [vars(reference)[name] for name in names if name in vars(reference)]
            references += [a for a in attributes if not any(a is known for known in references)]
    return code, function.__defaults__, function.__kwdefaults__, references


def _iter_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_code(constant)


def _import_modules(codes: Iterable[CodeType], package: str | None) -> Iterator[ModuleType]:
    """Yield the modules that `codes` import when they run, by absolute name or from `package`."""
    instructions = (instruction for code in codes for instruction in dis.get_instructions(code))
    for name in (i.argval for i in instructions if i.opname == "IMPORT_NAME"):
        for full_name in (name, f"{package}.{name}".rstrip(".")) if package else (name,):
            with suppress(ImportError, ValueError):
                yield importlib.import_module(full_name)


def _is_user_module(module: ModuleType) -> bool:
    file = vars(module).get("__file__")
    return not _is_library(file) if file else "__path__" in vars(module)


def _is_library(file: str) -> bool:
    path = Path(file)
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    is_frozen = file.startswith("<frozen")
    return is_installed or is_frozen or any(map(path.is_relative_to, LIBRARY_DIRECTORIES))
