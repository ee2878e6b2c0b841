"""Times gradients beside those of another copy of adjoin, such as the last release, on one core. Needs Linux.

The two take turns, so that a busy machine slows both alike. A program is a workload, or a file with `CASES`.
"""

import argparse
import copy
import importlib
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from run import KEEP_MEMORY, ONE_CORE

HERE = Path(__file__).resolve().parent
ROUNDS, SECONDS = 8, 0.06


def gradient(file):
    from adjoin import differentiate

    sys.path[:0] = [str(file.parent), str(file.parent.parent), str(HERE.parent / "tests" / "corpus")]
    module, rng = importlib.import_module(file.stem), np.random.default_rng(0)
    if hasattr(module, "CASES"):
        case = module.CASES[0]
        f, args = differentiate(case.fn, wrt=case.wrt or None), case.args(rng)
        if not isinstance(value := f(*copy.deepcopy(args)), float):
            return lambda: f.vjp(*args)[1](value)
    else:
        f, args = differentiate(module.objective, wrt=module.WRT), list(module.inputs(rng, 1.0).values())
    return lambda: f.value_and_grad(*args)


def serve(file):
    """For each line that comes in, the least CPU time of some calls goes out."""
    run = gradient(file)
    for _ in sys.stdin:
        times, deadline = [], time.process_time() + SECONDS
        while not times or time.process_time() < deadline:
            start = time.process_time()
            run()
            times.append(time.process_time() - start)
        print("time", min(times), flush=True)


def compare(file, folders):
    workers = [
        subprocess.Popen(
            [sys.executable, __file__, "--serve", str(file)],
            env=os.environ | ONE_CORE | KEEP_MEMORY | {"PYTHONPATH": str(folder)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for folder in folders
    ]
    times = [[] for _ in workers]
    for _ in range(ROUNDS):
        for worker, own in zip(workers, times):
            print(file=worker.stdin, flush=True)
            own.append(float(next(line for line in worker.stdout if line.startswith("time ")).split()[1]))
    for worker in workers:
        worker.communicate()
    return [1e3 * min(own) for own in times]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", type=Path, default=sorted((HERE / "workloads").glob("*.py")))
    parser.add_argument("--other", type=Path, help="a folder that holds the other copy, under the name adjoin")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(options.programs[0].resolve())
    if options.other is None or not (options.other / "adjoin").is_dir():
        parser.error("--other must name a folder that holds adjoin")
    ratios = []
    for file in options.programs:
        ours, theirs = compare(file, [os.environ.get("PYTHONPATH", ""), options.other])
        ratios.append(ours / theirs)
        print(f"{file.stem:28} {ours:9.3f} ms against {theirs:9.3f} ms: {ratios[-1]:.2f}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.3f}")


if __name__ == "__main__":
    main()
