"""Measures one tool on one workload, in a process of its own, and prints the result as JSON. `run.py` starts it."""

import functools
import importlib
import inspect
import json
import sys
import time
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(HERE / "workloads"), str(HERE / "peers"), str(HERE.parent / "tests" / "corpus")]
SECONDS, FEWEST_CALLS = 0.7, 5
JAX_MODULES = ["jax_peer", "jax_histograms", "jax_products"]


def fastest(run, clock=time.perf_counter):
    """The least time of many calls, in ms."""
    times, deadline = [], clock() + SECONDS
    while len(times) < FEWEST_CALLS or clock() < deadline:
        times.append(timed(run, clock))
    return 1e3 * min(times)


def megabytes(field):
    return next(
        int(line.split()[1]) / 1024
        for line in Path("/proc/self/status").read_text().splitlines()
        if line.startswith(field)
    )


def growth(run):
    """How far a call raises the peak of resident memory, in MB."""
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    run()
    return megabytes("VmHWM") - before


def timed(run, clock=time.perf_counter):
    start = clock()
    run()
    return clock() - start


def compile_plain(workload):
    """The objective under `numba.njit`, with the helpers that it calls; or as it is, if Numba cannot take that."""
    import numba

    for name, value in vars(workload).items() if getattr(workload, "NUMBA_COMPILES_IT", True) else ():
        if inspect.isfunction(value) and name != "inputs":
            setattr(workload, name, numba.njit(value))
    return workload.objective


def variants(tool, name, workload):
    """For each variant of a tool, a function from the inputs to a call that gives `(value, gradients)`."""
    if tool in ("adjoin", "warm"):
        from adjoin import differentiate

        f = differentiate(workload.objective, wrt=workload.WRT, backend="cpu")
        return {"": lambda inputs: functools.partial(f.value_and_grad, *inputs.values())}
    if tool == "enzyme":
        import enzyme_peer

        modes = enzyme_peer.FLAGS if name in enzyme_peer.SIZES else ()
        libraries = {mode: enzyme_peer.build(name, mode) for mode in modes}
        return {
            mode: lambda inputs, mode=mode: enzyme_peer.gradient(libraries[mode], name, inputs, workload.WRT)
            for mode in modes
        }
    import jax_peer

    forms = {}
    for module in JAX_MODULES:
        forms |= importlib.import_module(module).VARIANTS.get(name, {})
    return {form: lambda inputs, form=form: jax_peer.gradient(forms[form], inputs, workload.WRT) for form in forms}


def directions(workload, inputs):
    rng = np.random.default_rng(1)
    return {key: rng.normal(size=np.shape(inputs[key])) for key in workload.WRT}


def measure_plain(workload, inputs):
    """The time of the compiled function, and its slope by finite differences, which every gradient must match."""
    plain, along = compile_plain(workload), directions(workload, inputs)
    first = timed(lambda: plain(**inputs))

    def at(distance):
        return plain(**inputs | {key: inputs[key] + distance * along[key] for key in along})

    # No one step suits all: the long one may cross a kink, and the short one is lost in the rounding of a large sum.
    slopes = [(at(step) - at(-step)) / (2 * step) for step in (1e-5, 1e-7)]
    return {"ms": fastest(lambda: plain(**inputs)), "first_call": first, "value": plain(**inputs), "slopes": slopes}


def measure(tool, name, scale):
    workload = importlib.import_module(name)
    inputs = workload.inputs(np.random.default_rng(0), scale)
    if tool == "plain":
        return {"": measure_plain(workload, inputs)}
    if tool in ("adjoin", "warm"):
        import adjoin.compiler.api  # noqa: F401 (imports are not part of the first call)
    results, along = {}, directions(workload, inputs)
    for variant, prepare in variants(tool, name, workload).items():
        run = prepare(inputs)
        # With a warm cache a small call loads the code, so that the memory is that of the gradient alone.
        loading = timed(prepare(workload.inputs(np.random.default_rng(0), 1e-4))) if tool == "warm" else None
        start = time.perf_counter()
        memory = growth(run)
        first = loading or time.perf_counter() - start
        value, gradients = run()
        slope = sum(float(np.sum(np.asarray(gradient) * along[key])) for key, gradient in zip(along, gradients))
        results[variant] = {
            "ms": fastest(run),
            "mb": memory,
            "first_call": first,
            "value": float(value),
            "slope": slope,
        }
    return results


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], sys.argv[2], float(sys.argv[3]))))
