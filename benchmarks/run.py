"""Checks the gradient of each workload, and times it beside Enzyme and JAX. Needs Linux.

Enzyme is used if ENZYME_HOME is set (see peers/setup_enzyme.sh), and JAX if it is installed. A JAX version that
calls a library routine in place of the workload's loops has a column of its own, and counts in no ratio.
"""

import argparse
import importlib.util
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ONE_CORE = {name: "1" for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS")}
# Freed memory is kept, so that no tool pays for page faults by chance.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34), "MALLOC_ARENA_MAX": "1"}
WHOLE_LOOPS = {"XLA_FLAGS": "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000"}
# Each group has its own means. A workload that is in none is of the last.
GROUPS = {
    "loops and arrays": "gmm heat2d lennard_jones logsumexp lstm lu_logdet mlp ode rosenbrock seidel shallow_water",
    "whole programs": "barrier_option molecules seismic",
    "NumPy idioms": "",
}


def measure(tool, name, scale, settings=None):
    command = [sys.executable, str(HERE / "measure.py"), tool, name, str(scale)]
    threads = dict.fromkeys(ONE_CORE, str(len(os.sched_getaffinity(0))))
    done = subprocess.run(
        command, env=os.environ | threads | KEEP_MEMORY | (settings or {}), capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{tool} failed on {name}:\n{done.stderr}")
    return [result | {"form": form} for form, result in json.loads(done.stdout.splitlines()[-1]).items()]


def benchmark(name, scale, peers):
    """Each tool's fastest variant. Every variant's value and slope must be those of the plain function."""
    [plain] = measure("plain", name, scale)
    with tempfile.TemporaryDirectory() as cache:
        found = {"adjoin": measure("adjoin", name, scale, {"ADJOIN_CACHE_DIR": cache})}
        [warm] = measure("warm", name, scale, {"ADJOIN_CACHE_DIR": cache})
    if "enzyme" in peers:
        found["enzyme"] = measure("enzyme", name, scale)
    if "jax" in peers:
        forms = measure("jax", name, scale) + measure("jax", name, scale, WHOLE_LOOPS)
        found["jax"] = [result for result in forms if result["form"] != "library"]
        found["library"] = [result for result in forms if result["form"] == "library"]
    for tool, results in found.items():
        for result in results:
            for key, wanted, tolerance in (("value", [plain["value"]], 1e-9), ("slope", plain["slopes"], 1e-4)):
                if not any(math.isclose(result[key], each, rel_tol=tolerance) for each in wanted):
                    sys.exit(f"WRONG: {tool}'s {key} for {name} is {result[key]}, not {wanted}")
    best = {tool: min(results, key=lambda result: result["ms"]) for tool, results in found.items() if results}
    if "enzyme" in best:
        best["enzyme"]["mb"] = found["enzyme"][0]["mb"]  # later variants reuse the memory of the first
    best["adjoin"] |= {"warm_call": warm["first_call"], "mb": warm["mb"]}  # the compiler's memory does not count
    return best | {"plain": plain}


def ratio(row, tool, key="ms"):
    return row["adjoin"][key] / row[tool][key] if tool in row else None


COLUMNS = {
    "adjoin ms": lambda row: row["adjoin"]["ms"],
    "Enzyme ms": lambda row: row.get("enzyme", {}).get("ms"),
    "JAX ms": lambda row: row.get("jax", {}).get("ms"),
    "library ms": lambda row: row.get("library", {}).get("ms"),
    "/ best": lambda row: max(filter(None, [ratio(row, "enzyme"), ratio(row, "jax")]), default=None),
    "/ Enzyme": lambda row: ratio(row, "enzyme"),
    "/ JAX": lambda row: ratio(row, "jax"),
    "/ primal": lambda row: ratio(row, "plain"),
    "adjoin MB": lambda row: row["adjoin"]["mb"],
    "Enzyme MB": lambda row: row.get("enzyme", {}).get("mb"),
    "cold s": lambda row: row["adjoin"]["first_call"],
    "/ njit": lambda row: ratio(row, "plain", "first_call"),
    "warm s": lambda row: row["adjoin"]["warm_call"],
}


def line(label, cells):
    texts = (
        "-" if cell is None else cell if isinstance(cell, str) else f"{cell:.{2 if cell < 10 else 1}f}"
        for cell in cells
    )
    return f"| {label:<16} | " + " | ".join(f"{text:>9}" for text in texts) + " |"


def group_of(name):
    return next((group for group, names in GROUPS.items() if name in names.split()), [*GROUPS][-1])


def mean(title, rows):
    """The geometric one, for a column of ratios."""
    ratios = [x for row in rows if title[0] == "/" and (x := COLUMNS[title](row))]
    return statistics.geometric_mean(ratios) if ratios else ""


def main():
    known = sorted(path.stem for path in (HERE / "workloads").glob("*.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(known)}")
    parser.add_argument("--scale", type=float, default=1.0, help="work grows about linearly with this")
    parser.add_argument("--cores", type=int, default=1, help="each tool is free to use so many")
    parser.add_argument("--peers", default="enzyme,jax")
    parser.add_argument("--json", type=Path, help="also save the figures here")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(known):
        parser.error(f"no such workload: {', '.join(unknown)}")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-options.cores :])
    present = {"enzyme": "ENZYME_HOME" in os.environ, "jax": importlib.util.find_spec("jax") is not None}
    peers = [peer for peer in options.peers.split(",") if present.get(peer)]
    for peer in (peer for peer in options.peers.split(",") if peer and peer not in peers):
        print(f"{peer} is missing, so it is not measured\n")
    print(line("workload", COLUMNS), line("---", ["---:"] * len(COLUMNS)), sep="\n")
    rows, names = {}, options.workloads or known
    for group in GROUPS:
        members = [name for name in names if group_of(name) == group]
        for name in members:
            rows[name] = benchmark(name, options.scale, peers)
            print(line(name, (column(rows[name]) for column in COLUMNS.values())), flush=True)
        if members:
            print(line(f"mean, {group}", (mean(title, map(rows.get, members)) for title in COLUMNS)))
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
