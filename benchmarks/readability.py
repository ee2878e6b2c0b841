"""How long and how anonymous emitted code is: `python benchmarks/readability.py [FILE ...]`.

A FILE is a program with `CASES`, or one with `cost` and `example`. Nothing is compiled by Numba.

The names counted are the distinct variables that the sweeps assign, in all of their functions. One is *anonymous* if,
without its counter (`_2`), it neither is a name of the source nor holds one as a run of its words. A single letter
counts only as a whole name with no counter, as the source has it: `a_2`, `t3`, `work` and `tie_count` are anonymous,
as is an index `i` that the source lacks. A name is *numbered* if it ends in a counter, as those of inlined copies do.
"""

import argparse
import ast
import os
import re
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
from compile_time import model

import adjoin

CORPUS = Path(__file__).resolve().parent.parent / "tests" / "corpus"
PROGRAMS = [CORPUS / f"{name}.py" for name in ("shallow_water_gyre", "energy_balance_climate", "neutron_star")]


def source_names(text):
    """Its variables, parameters, fields, keys and own functions. Those of NumPy and other modules are none of them."""
    names = set()
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, (ast.arg, ast.FunctionDef)):
            names.add(node.arg if isinstance(node, ast.arg) else node.name)
        elif isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            names.add(str(node.slice.value))
    return {name for name in names if name.isidentifier() and name != "_"}


def assigned_names(text):
    sweeps = [x for x in ast.parse(text).body if isinstance(x, ast.FunctionDef) and x.name.startswith("_")]
    nodes = (node for function in sweeps for node in ast.walk(function))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)} - {"_"}


def is_anonymous(name, known):
    if name in known:
        return False
    stem = re.sub(r"_\d+$", "", name)
    words = stem.removeprefix("d_").split("_")
    runs = {"_".join(words[start:stop]) for stop in range(len(words) + 1) for start in range(stop)}
    return not any(len(run) > 1 or len(words) > 1 or stem == name for run in runs & known)


def emitted(file):
    """The text of the gradient, or of the pullback if the result is not one number."""
    program = runpy.run_path(str(file))
    if "CASES" in program:
        case = program["CASES"][-1]
        function, wrt, args = case.fn, case.wrt or None, case.args(np.random.default_rng(0))
    elif "cost" in program:
        function, wrt, args = program["cost"], None, program["example"]()
    else:
        function, wrt, args = program["objective"], None, (np.ones(8), np.ones(20), np.ones(20), 2)
    mode = "grad" if isinstance(function(*args), float) else "vjp"
    return adjoin.differentiate(function, wrt=wrt, backend="cpu").source(mode, *args)


def row(file):
    source, text = file.read_text(), emitted(file)
    code = sum(bool(line.strip()) and not line.lstrip().startswith("#") for line in source.splitlines())
    lines, names, known = len(text.splitlines()), assigned_names(text), source_names(source)
    anonymous = sum(is_anonymous(name, known) for name in names)
    numbered = sum(name not in known and bool(re.search(r"_\d+$", name)) for name in names)
    sizes = (
        f"{len(source.splitlines())} | {code} | {lines} | {lines / len(source.splitlines()):.1f} | {lines / code:.1f}"
    )
    return f"| {file.stem} | {sizes} | {len(names)} | {anonymous / len(names):.0%} | {numbered / len(names):.0%} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path)
    files = parser.parse_args().files
    sys.path.append(str(CORPUS))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ADJOIN_CACHE_DIR"] = os.path.join(folder, "cache")
        (large := Path(folder, "model.py")).write_text(model(1000))
        print("| program | lines | of code | emitted | per line | per line of code | names | anonymous | numbered |")
        print("| --- " * 9 + "|")
        for file in files or [*PROGRAMS, large]:
            print(row(file), flush=True)
