"""Times first gradients beside those of another copy of adjoin, such as the last release.

Each is taken in a new process with an empty cache. The time is CPU time, from `import adjoin` until the gradient is
there. The two copies take turns, so that a busy machine slows both alike.
"""

import argparse
import compileall
import copy
import importlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
CORPUS = HERE.parent / "tests" / "corpus"
sys.path.append(str(CORPUS))


def whole_programs():
    """The corpus's other files hold many short cases each, or need the interpreter."""
    cases = {path.stem: importlib.import_module(path.stem).CASES for path in CORPUS.glob("*.py") if path.stem != "case"}
    return sorted(name for name, own in cases.items() if len(own) <= 5 and own[0].needs == "native")


def first_gradient(name):
    """A function that imports adjoin, and takes the gradient."""
    module = importlib.import_module(name)
    if name == "lake":
        args = module.example()
        return lambda: importlib.import_module("adjoin").value_and_grad(module.cost)(*args)
    case = module.CASES[0]
    args = case.args(np.random.default_rng(0))
    cotangent = case.fn(*copy.deepcopy(args))

    def run():
        function = importlib.import_module("adjoin").differentiate(case.fn, wrt=case.wrt or None, backend="cpu")
        return function.vjp(*args)[1](cotangent)

    return run


def seconds(name, folder):
    with tempfile.TemporaryDirectory() as cache:
        settings = {"ADJOIN_CACHE_DIR": cache, "OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": str(folder)}
        return float(subprocess.check_output([sys.executable, __file__, "--one", name], env=os.environ | settings))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", help="`lake`, or names from tests/corpus; by default all")
    parser.add_argument("--other", type=Path, help="a folder that holds the other copy, under the name adjoin")
    parser.add_argument("--one", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        run, start = first_gradient(options.programs[0]), time.process_time()
        run()
        return print(time.process_time() - start)
    if options.other is None or not (options.other / "adjoin").is_dir():
        parser.error("--other must name a folder that holds adjoin")
    for package in (HERE.parent, options.other / "adjoin"):
        for part in ("compiler", "runtime"):
            compileall.compile_dir(package / part, quiet=1)  # as pip does when it installs
    times = {}
    for name in options.programs or [*whole_programs(), "lake"]:
        ours, theirs = times[name] = seconds(name, os.environ.get("PYTHONPATH", "")), seconds(name, options.other)
        print(f"{name:28} {ours:6.2f} s against {theirs:6.2f} s: {ours / theirs:.2f}", flush=True)
    if corpus := [pair for name, pair in times.items() if name != "lake"]:
        ours, theirs = (statistics.geometric_mean(each) for each in zip(*corpus))
        print(f"{'corpus, geometric mean':28} {ours:6.2f} s against {theirs:6.2f} s: {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
