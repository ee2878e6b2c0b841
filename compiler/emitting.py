"""What `adjoin emit` does: imports the target, finds example arguments, and makes the module."""

import contextlib
import importlib.machinery
import importlib.util
import inspect
import os
import sys
import tempfile
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from adjoin.compiler.api import Differentiable
from adjoin.compiler.driver.generate import Emitted, standalone
from adjoin.compiler.route.router import refuse_recording
from adjoin.compiler.signature.examples import example_of
from adjoin.compiler.signature.request import Request, UsageError
from adjoin.runtime import tables
from adjoin.runtime.errors import AdjoinError

Overrides = Mapping[str, str | None]  # options of the decorator, as the command line has them


def emitted(
    target: str, example: str | None, options: Overrides, modes: Sequence[str], command: str, order: int, data_file: str
) -> Emitted:
    """Without the name of a `data_file`, the text holds all arrays."""
    requests: list[tuple[Request, dict[str, Any]]] = []
    # What the user's module prints must not end up in the emitted text.
    with contextlib.redirect_stdout(sys.stderr):
        for function, arguments in targets(target, example, options):
            for mode in dict.fromkeys(modes):
                request = function._request(mode, len(arguments), order)
                refuse_recording(request, "emit")
                requests.append((request, dict(zip(request.signature.parameters, arguments))))
        found = standalone(requests, command, data_file)
        _try_loading(found, data_file)
    return found


def _try_loading(emitted: Emitted, data_file: str) -> None:
    """A module that does not load must not replace one that does. One for a device may be meant for another machine."""
    with tempfile.TemporaryDirectory() as folder:
        if emitted.tables and data_file:
            Path(folder, data_file).write_bytes(tables.packed(emitted.tables))
        try:
            code = compile(emitted.text, "<emitted>", "exec")
            if not emitted.on_device:
                exec(code, {"__name__": "emitted", "__file__": os.path.join(folder, "emitted.py")})
        except Exception as error:
            raise AdjoinError(f"the emitted module would not load: {type(error).__name__}: {error}") from error


def targets(
    target: str, example: str | None, options: Overrides
) -> list[tuple[Differentiable[..., Any], Sequence[Any]]]:
    """The functions that a command names, each with a value for every parameter."""
    place, _, name = target.rpartition(":") if ":" in os.path.splitdrive(target)[1] else (target, "", "")
    module = _import(place)
    functions = [_with_options(x, label, options) for label, x in _functions(module, place, name).items()]
    return [(function, _arguments(function, module, example)) for function in functions]


def _import(place: str) -> ModuleType:
    root, name, path = Path.cwd(), place, Path(place).resolve()
    if is_file := place.lower().endswith(".py"):
        if not path.is_file():
            raise UsageError(f"there is no file {place}")
        root, name = path.parent, path.stem
        while (root / "__init__.py").is_file() and root.name.isidentifier():
            root, name = root.parent, f"{root.name}.{name}".removesuffix(".__init__")
    elif not all(part.isidentifier() for part in place.split(".")):
        raise UsageError(f"there is no module {place!r}. TARGET is file.py:name or package.module:name")
    sys.path.insert(0, str(root))
    try:
        nameless = is_file and ("." in path.stem or path.suffix != ".py")
        module = _load(path) if nameless else importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise UsageError(f"there is no module {place}. TARGET is file.py:name or package.module:name") from None
        frames = [frame for frame in traceback.extract_tb(error.__traceback__)[1:] if "importlib" not in frame.filename]
        where = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
        raise AdjoinError(f"importing {place} failed{where}: {type(error).__name__}: {error}") from None
    if is_file and Path(getattr(module, "__file__", None) or "").resolve() != path:
        raise AdjoinError(f"{place} cannot be imported, since another module is called {name}. Rename the file.")
    return module


def _load(path: Path) -> ModuleType:
    """For a file that `import` has no name for."""
    loader = importlib.machinery.SourceFileLoader(path.name.replace(".", "-"), str(path))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _functions(module: ModuleType, place: str, name: str) -> dict[str, Any]:
    if not name:
        own = {
            key: x
            for key, x in vars(module).items()
            if isinstance(x, Differentiable) and x.__module__ == module.__name__
        }
        if not own:
            raise UsageError(f"{place} has no @differentiate function. Name one: {place}:NAME")
        return own
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        functions = [
            key for key, x in vars(module).items() if callable(x) and getattr(x, "__module__", "") == module.__name__
        ]
        raise UsageError(f"{place} has no function {name}. It has: {', '.join(functions) or 'none'}")
    return {name.rpartition(".")[2]: found}


def _with_options(function: Any, name: str, overrides: Overrides) -> Differentiable[..., Any]:
    """The command's options override the decorator's."""
    options: dict[str, Any] = function._options() if isinstance(function, Differentiable) else {}
    options |= {key: value for key, value in overrides.items() if value is not None}
    if (wrt := overrides["wrt"]) is not None:
        words = [int(word) if word.removeprefix("-").isdecimal() else word for word in wrt.replace(",", " ").split()]
        options["wrt"] = words[0] if len(words) == 1 and "," not in wrt else words
    try:
        plain = function.__wrapped__ if isinstance(function, Differentiable) else function
        chosen = Differentiable(plain, **options)
    except AdjoinError as error:
        raise UsageError(str(error)) from None
    chosen._name = name
    return chosen


def _arguments(function: Differentiable[..., Any], module: ModuleType, example: str | None) -> Sequence[Any]:
    if example is None:
        args, keywords = _from_types(function)
    else:
        try:
            args, keywords = eval(
                f"(lambda *args, **keywords: (args, keywords))({example}\n)", {"np": np, **vars(module)}
            )
        except Exception as error:
            cure = 'Write the arguments as in a call, in quotes: --example "np.ones(3), 0.1"'
            raise UsageError(f"--example cannot be evaluated: {type(error).__name__}: {error}\n{cure}") from None
    try:
        return function._arguments(args, keywords)
    except TypeError as error:
        raise UsageError(f"--example does not fit {function._name}{function._signature}: {error}") from None


def _from_types(function: Differentiable[..., Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    """Arguments made up from a Numba signature, or from annotations."""
    plain = function.__wrapped__
    if signatures := getattr(plain, "signatures", None):
        return [example_of(kind) for kind in signatures[0]], {}
    args, keywords, missing = [], {}, []
    scope = getattr(inspect.unwrap(plain), "__globals__", {})
    for name, parameter in function._signature.parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        annotation = parameter.annotation
        with contextlib.suppress(Exception):  # an annotation may be any text
            annotation = eval(annotation, scope) if isinstance(annotation, str) else annotation
        value = parameter.default if (value := example_of(annotation)) is None else value
        if value is parameter.empty:
            missing.append(name)
        elif parameter.kind is parameter.KEYWORD_ONLY:
            keywords[name] = value
        else:
            args.append(value)
    if missing:
        shown = ", ".join(["np.ones((4, 4))", *["0.5"] * (len(function._signature.parameters) - 1)])
        raise UsageError(
            f"the types of {function._name}'s parameters {', '.join(missing)} are not known.\n"
            f'Give example arguments, such as --example "{shown}",\n'
            f"or annotations that give the rank, such as {missing[0]}: numba.float64[:, :] or {missing[0]}: float."
        )
    return args, keywords
