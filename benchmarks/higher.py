"""Times higher derivatives on one core: Hessian-vector products, batches, and Taylor mode beside JAX's `jet`."""

import argparse
import importlib
import importlib.util
import os
import statistics
import sys

from run import GROUPS, HERE, KEEP_MEMORY, ONE_CORE, line

WIDTH, ORDERS = 8, (2, 4, 8)
PROGRAMS = set(GROUPS["whole programs"].split())


def require(got, want, what):
    import numpy as np

    if not np.allclose(got, want, rtol=0, atol=1e-4 * np.abs(want).max()):
        sys.exit(f"WRONG: {what} is {got}, not {want}")


def second_and_batched(name):
    """The times of grad, hvp, one tangent and a batch of tangents, each checked against the one before."""
    import numpy as np
    from measure import fastest

    from adjoin import BatchDuplicated, Duplicated, Forward, autodiff, differentiate

    workload, rng = importlib.import_module(name), np.random.default_rng(1)
    inputs, f = workload.inputs(np.random.default_rng(0)), differentiate(workload.objective, workload.WRT)
    lanes = [{key: rng.normal(size=np.shape(inputs[key])) for key in workload.WRT} for _ in range(WIDTH)]
    args, v = tuple(inputs.values()), tuple(lanes[0].values())
    one = [Duplicated(x, lanes[0][key]) if key in lanes[0] else x for key, x in inputs.items()]
    many = [BatchDuplicated(x, [lane[key] for lane in lanes]) if key in lanes[0] else x for key, x in inputs.items()]

    def along(gradient, lane=lanes[0]):
        return sum(np.sum(part * lane[key]) for key, part in zip(lane, gradient))

    ends = [along(f.grad(**inputs | {key: inputs[key] + h * lanes[0][key] for key in lanes[0]})) for h in (1e-8, -1e-8)]
    require(along(f.hvp(args, v)), (ends[0] - ends[1]) / 2e-8, f"the curvature of {name}")
    slopes = [along(f.grad(*args), lane) for lane in lanes]
    require(autodiff(Forward, workload.objective, *many), slopes, f"the batch of {name}")
    runs = lambda: f.grad(*args), lambda: f.hvp(args, v)  # noqa: E731
    return [*map(fastest, runs), *(fastest(lambda: autodiff(Forward, workload.objective, *x)) for x in (one, many))]


def taylor_cases(xp):
    import numpy as np

    rng = np.random.default_rng(0)
    w1, w2, w3 = (rng.normal(size=shape) / shape[0] ** 0.5 for shape in ((2, 32), (32, 32), (32,)))
    return {
        "sum(exp(x))": (lambda x: xp.sum(xp.exp(x)), rng.normal(size=1_000_000)),
        "network": (lambda x: xp.tanh(xp.tanh(x @ w1) @ w2) @ w3, rng.normal(size=(1000, 2))),
    }


def taylor_beside_jet():
    import jax
    import numpy as np
    from jax.experimental.jet import jet
    from measure import fastest

    from adjoin import differentiate

    jax.config.update("jax_enable_x64", True)
    for (name, (ours, x)), (theirs, _) in zip(taylor_cases(np).items(), taylor_cases(jax.numpy).values()):
        f, v = differentiate(ours), np.cos(x)
        for order in ORDERS:
            peer = jax.jit(lambda x, v: jet(theirs, (x,), ([v, *[jax.numpy.zeros_like(v)] * (order - 1)],)))
            given = jax.device_put((x, v))
            require(f.taylor((x,), v, order)[-1], np.asarray(peer(*given)[1][-1]), f"order {order} of {name}")
            times = fastest(lambda: f.taylor((x,), v, order)), fastest(lambda: jax.block_until_ready(peer(*given)))
            print(line(name, [str(order), *times, times[0] / times[1]]), flush=True)


def main():
    known = sorted({path.stem for path in (HERE / "workloads").glob("*.py")} - PROGRAMS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: all of {', '.join(known)}, taylor")
    parts = parser.parse_args().parts or [*known, "taylor"]
    if not (ONE_CORE | KEEP_MEMORY).items() <= os.environ.items():  # these are read when a process starts
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | ONE_CORE | KEEP_MEMORY)
    importlib.import_module("measure")  # puts the workloads on the path
    titles, ratios = ["grad ms", "hvp ms", "hvp / grad", "1 tangent ms", f"{WIDTH} tangents ms", f"{WIDTH} / 1"], []
    print(line("workload", titles), line("---", ["---:"] * len(titles)), sep="\n")
    for name in (part for part in parts if part != "taylor"):
        grad, hvp, one, many = second_and_batched(name)
        ratios.append((hvp / grad, many / one))
        print(line(name, [grad, hvp, hvp / grad, one, many, many / one]), flush=True)
    print(line("geometric mean", [x for each in zip(*ratios) for x in ("", "", statistics.geometric_mean(each))]), "\n")
    if "taylor" in parts and not importlib.util.find_spec("jax"):
        print("jax is missing, so Taylor mode is not measured")
    elif "taylor" in parts:
        print(line("function", ["order", "adjoin ms", "jet ms", "/ jet"]), line("---", ["---:"] * 4), sep="\n")
        taylor_beside_jet()


if __name__ == "__main__":
    main()
