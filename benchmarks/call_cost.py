"""Times a gradient of three numbers, which is all overhead, beside a jitted JAX call."""

import importlib.util
import timeit

from adjoin import differentiate


def objective(a, b, c):
    return a * b + b * c * c


def report(tool, gradient):
    gradient()
    print(f"{tool}: {1e6 * min(timeit.repeat(gradient, number=2000, repeat=20)) / 2000:.1f} microseconds")


ours = differentiate(objective, wrt=(0, 1, 2), backend="cpu")
report("adjoin", lambda: ours.grad(1.0, 2.0, 3.0))
if importlib.util.find_spec("jax"):
    import jax

    jax.config.update("jax_enable_x64", True)
    theirs, point = jax.jit(jax.grad(objective, (0, 1, 2))), [jax.numpy.array(x) for x in (1.0, 2.0, 3.0)]
    report("JAX", lambda: theirs(*point)[0].block_until_ready())
else:
    print("jax is missing, so it is not measured")
