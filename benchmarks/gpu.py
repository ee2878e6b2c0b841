"""Times gradients on a GPU beside JAX and PyTorch, and the adjoints of hand-written kernels beside the kernels.

Every gradient is checked against each peer's, and each adjoint against finite differences. Each tool runs in a process
of its own, so that it has the whole card. With NUMBA_ENABLE_CUDASIM=1 and --scale 1e-9 this runs without a GPU, with
the peers on the CPU: that checks the results, and the times mean nothing.
"""

import argparse
import functools
import importlib
import importlib.util
import multiprocessing
import os
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from measure import fastest
from run import line

SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM", "0") != "0"
# Arrays of 512 MB; a grid of 2048 by 2048 for 20 steps; a batch of 4096 through layers of 8192.
SCALES = {"rosenbrock": 64, "logsumexp": 64, "shallow_water": 25.6**3, "mlp": 16**3}
SCALES["heat2d"] = 1  # hundreds of small steps, where launches are all the cost
MOST_STEPS = 20  # of a large grid, since PyTorch keeps dozens of grids for each
MOST_COMPARED = 2**20  # elements of a gradient
KERNELS, PEERS = ("stencil", "nbody"), {"jax": "JAX", "torch": "PyTorch"}
GROUPS = {"arrays": SCALES, "kernels": KERNELS}


class Missing(Exception):
    """A peer cannot run here."""


class Wrong(Exception):
    """A derivative differs from what it is checked against."""


def device():
    """Functions that move an array to the device, and that wait for it."""
    if SIMULATED:
        return np.array, lambda: None
    cupy = importlib.import_module("cupy")
    return cupy.asarray, cupy.cuda.Device().synchronize


def on_host(x):
    name = next((name for name in ("copy_to_host", "get", "cpu") if hasattr(x, name)), None)
    return np.asarray(getattr(x, name)() if name else x)


def sample(x):
    flat = on_host(x).ravel()
    return flat[:: flat.size // MOST_COMPARED | 1].copy()  # an odd step does not keep to one column


def variants(tool, name, workload, inputs):
    """Calls that give `(value, gradients)` once the device has finished."""
    if tool == "adjoin":
        from adjoin import differentiate

        (move, wait), f = device(), differentiate(workload.objective, wrt=workload.WRT, backend="cuda")
        args = [move(x) if isinstance(x, np.ndarray) else x for x in inputs.values()]
        yield lambda: (f.value_and_grad(*args), wait())[0]
        return
    if importlib.util.find_spec(tool) is None:
        raise Missing("is not installed")
    peer = importlib.import_module(f"{tool}_peer")
    if not SIMULATED and not (peer.jax.default_backend() == "gpu" if tool == "jax" else peer.torch.cuda.is_available()):
        raise Missing("cannot use the GPU")
    if tool == "jax":
        yield from (peer.gradient(form, inputs, workload.WRT) for form in peer.VARIANTS[name].values())
    else:
        yield peer.gradient(peer.FUNCTIONS[name], inputs, workload.WRT, "cpu" if SIMULATED else "cuda")


def measure_gradient(tool, name, scale):
    """The time of the tool's fastest variant in ms, and that variant's value and gradients."""
    workload = importlib.import_module(name)
    inputs = workload.inputs(np.random.default_rng(0), scale * SCALES[name])
    if name == "shallow_water":
        inputs["nsteps"] = min(inputs["nsteps"], MOST_STEPS)
    found = []
    for run in variants(tool, name, workload, inputs):
        value, gradients = run()
        found.append((fastest(run), [sample(x) for x in (value, *gradients)]))
    return min(found, key=lambda each: each[0])


def measure_kernel(name, scale):
    """The times of the kernel and of `autodiff(Reverse, ...)`, which includes the kernel's own work, in ms."""
    from numba import cuda

    from adjoin import Duplicated, Reverse, autodiff

    (move, wait), rng = device(), np.random.default_rng(0)
    kernel, x, out = importlib.import_module("gpu_kernels").KERNELS[name](rng, scale)
    along, weights, step = rng.normal(size=x.shape), rng.normal(size=out.shape), 1e-6

    def at(distance):
        kernel(cuda.to_device(x + distance * along), result := cuda.to_device(out))
        return result.copy_to_host()

    slope = np.vdot(weights, at(step) - at(-step)) / (2 * step)
    d_x = move(np.zeros_like(x))
    adjoint = functools.partial(
        autodiff, Reverse, kernel, Duplicated(move(x), d_x), Duplicated(move(out), move(weights))
    )
    adjoint()
    if not np.isclose(found := np.vdot(on_host(d_x), along), slope, rtol=1e-5, atol=0) or not slope:
        raise Wrong(f"the adjoint of {name} has slope {found}, not {slope}")
    # Numba launches on its own arrays faster than on CuPy's.
    primal = functools.partial(kernel, cuda.to_device(x), cuda.to_device(out))
    return [fastest(lambda run=run: (run(), wait())) for run in (primal, adjoint)]


def apart(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def compare(name, scale, peers):
    """The time of adjoin and of each of `peers`. One that is missing is taken off that list."""
    own, results = apart(measure_gradient, "adjoin", name, scale)
    times = {"adjoin": own}
    for peer in list(peers):
        try:
            times[peer], wanted = apart(measure_gradient, peer, name, scale)
        except Missing as reason:
            print(f"{PEERS[peer]} {reason}, so it is not measured", file=sys.stderr)
            peers.remove(peer)
            continue
        for found, want in zip(results, wanted, strict=True):
            if not (error := np.abs(found - want).max() / np.abs(want).max()) < 1e-8:
                raise Wrong(f"adjoin and {PEERS[peer]} differ on {name}, by {error:.1e} of the largest element")
    if len(times) == 1:
        print(f"no peer has checked the gradient of {name}", file=sys.stderr)
    return times


def attempt(failed, measure, name, *args):
    """None if it fails, so that the other workloads are still measured."""
    try:
        return measure(name, *args)
    except Exception as error:
        failed.append(name)
        print(f"WRONG: {error}" if isinstance(error, Wrong) else f"FAILED: {name}: {error!r}", flush=True)
        return None


def header(label, titles):
    print(line(label, titles), line("---", ["---:"] * len(titles)), sep="\n")


def main():
    known = [*SCALES, *KERNELS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(known)}")
    parser.add_argument("--scale", type=float, default=1.0, help="work grows about linearly with this; 1 suits 80 GB")
    parser.add_argument("--peers", default=",".join(PEERS))
    parser.add_argument("--only", choices=GROUPS)
    options = parser.parse_args()
    names, failed = options.workloads or GROUPS.get(options.only, known), []
    peers = [peer for peer in options.peers.split(",") if peer]
    if unknown := (set(names) - set(known)) | (set(peers) - set(PEERS)):
        parser.error(f"no such workload or peer: {', '.join(unknown)}")
    if SIMULATED:
        os.environ["JAX_PLATFORMS"] = "cpu"
        print("In the simulator, with the peers on the CPU: these times say nothing about a GPU.\n")
    elif importlib.util.find_spec("cupy") is None:
        sys.exit("CuPy is not installed. Without a GPU, set NUMBA_ENABLE_CUDASIM=1 and pass --scale 1e-9.")

    if arrays := [name for name in names if name in SCALES]:
        header("workload", ["adjoin ms", *(f"{x} ms" for x in PEERS.values()), *(f"/ {x}" for x in PEERS.values())])
        ratios = []
        for name in arrays:
            if not (times := attempt(failed, compare, name, options.scale, peers)):
                continue
            ratios.append([times["adjoin"] / times[peer] if peer in times else None for peer in PEERS])
            print(line(name, [*map(times.get, ("adjoin", *PEERS)), *ratios[-1]]), flush=True)
        means = (statistics.geometric_mean(column) if all(column) else None for column in zip(*ratios))
        print(line("geometric mean", ["", *[""] * len(PEERS), *means]), end="\n\n")
    if kernels := [name for name in names if name in KERNELS]:
        header("kernel", ["primal ms", "adjoint ms", "/ primal"])
        for name in kernels:
            if times := attempt(failed, functools.partial(apart, measure_kernel), name, options.scale):
                primal, adjoint = times
                print(line(name, [primal, adjoint, adjoint / primal]), flush=True)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
