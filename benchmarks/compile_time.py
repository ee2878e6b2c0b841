"""The time to a large model's first gradient, and to the next after an edit: `python benchmarks/compile_time.py`.

The model is a column of soil and air with one process after another, each with its own constants and helpers, as in
land-surface codes. Each time is the CPU time of a new process, from `import adjoin` until the gradient has returned.
"""

import argparse
import json
import os
import random
import resource
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

MOST_BYTES, MOST_SECONDS = 8 << 30, 1800  # for each process
HELPERS = """
def saturation_{k}(t):
    return {a} * np.exp({b} * t / (t * t + {c} + 2.0))


def conductance_{k}(wet, rate):
    if wet < {a}:
        return rate * wet * wet / {a}
    return rate * wet / (1.0 + {b} * np.sqrt(wet))

"""
PROCESSES = (
    """
    # evaporation {k}
    deficit = saturation_{k}(heat[0]) - {c} * water[0]
    flux = conductance_{k}(water[0] ** 2, p[{i}]) * deficit
    if flux > {b}:
        flux = {b} + {a} * np.log1p(flux - {b})
    water[0] -= dt * flux
    heat[0] -= dt * {c} * flux
    store = store + dt * (flux - {a} * store)
""",
    """
    # diffusion {k}
    kappa = p[{i}] * ({a} + {b} * np.tanh(water))
    face = 0.5 * (kappa[1:] + kappa[:-1]) * (heat[1:] - heat[:-1])
    heat[:-1] += dt * face
    heat[1:] -= dt * face
    store = store + dt * {c} * np.mean(saturation_{k}(heat))
""",
    """
    # drainage {k}
    carried = {a} * np.sin(store)
    for layer in range(len(water)):
        out = conductance_{k}(water[layer] ** 2, p[{i}]) + {b} * carried
        water[layer] += dt * (carried - out)
        carried = min(out, {c} + 1.0)
    store = store + dt * carried
""",
    """
    # respiration {k}
    warmth = saturation_{k}(heat[{j}]) ** 2
    moisture = water[{j}] / ({a} + abs(water[{j}]))
    growth = p[{i}] * warmth * moisture
    decay = {b} * store / (1.0 + store * store)
    store = store + dt * (growth - decay)
    heat[{j}] += dt * {c} * decay
""",
)
MAIN = """

def step(heat, water, store, p, dt):{body}
    return store


def rates(heat, water, store, p):
    new_heat, new_water = heat.copy(), water.copy()
    new_store = step(new_heat, new_water, store, p, 1e-4)
    return new_heat - heat, new_water - water, new_store - store


def objective(p, heat, water, steps):
    store = 0.1
    for _ in range(steps):{scheme}
    return store + np.sum(heat * water)
"""
SCHEMES = {
    "euler": """
        h, w, s = rates(heat, water, store, p)
        heat, water, store = heat + h, water + w, store + s""",
    "rk4": """
        h1, w1, s1 = rates(heat, water, store, p)
        h2, w2, s2 = rates(heat + h1 / 2, water + w1 / 2, store + s1 / 2, p)
        h3, w3, s3 = rates(heat + h2 / 2, water + w2 / 2, store + s2 / 2, p)
        h4, w4, s4 = rates(heat + h3, water + w3, store + s3, p)
        heat = heat + (h1 + 2 * h2 + 2 * h3 + h4) / 6
        water = water + (w1 + 2 * w2 + 2 * w3 + w4) / 6
        store = store + (s1 + 2 * s2 + 2 * s3 + s4) / 6""",
}


def model(lines, scheme="euler"):
    """A source with about so many lines of code, all of which run."""
    rng, helpers, body, k, count = random.Random(lines), "import numpy as np\n\n", "", 0, _code_lines(MAIN)
    while count < lines:
        constants = {name: round(rng.uniform(0.2, 0.9), 3) for name in "abc"}
        process = PROCESSES[k % len(PROCESSES)].format(k=k, i=k % 8, j=rng.randrange(4), **constants)
        used = (each for each in HELPERS.format(k=k, **constants).split("\n\n\n") if each.split()[1][:9] in process)
        more = "".join(f"\n{each.strip()}\n\n" for each in used)
        helpers, body, k, count = helpers + more, body + process, k + 1, count + _code_lines(more + process)
    return helpers + MAIN.format(body=body, scheme=SCHEMES[scheme])


def _code_lines(text):
    return sum(bool(line.strip()) and "#" not in line for line in text.splitlines())


def with_a_new_formula(text):
    """One of the helpers, near the middle, gets a further term."""
    middle = text.index("(t * t + ", text.rindex("def saturation") // 2)
    return f"{text[:middle]}(0.1 * np.sin(t) + {text[middle + 1 :]}"


def first_gradient(path):
    """In the process that is measured."""
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    objective = runpy.run_path(path)["objective"]
    p, heat, water = np.linspace(0.5, 1.0, 8), np.linspace(1.0, 2.0, 20), np.linspace(0.4, 1.2, 20)
    start = time.process_time()
    import adjoin

    derivative = adjoin.differentiate(objective, backend="cpu")
    gradient = derivative.grad(p, heat, water, 10)
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    ahead, behind = (objective(p + h, heat, water, 10) for h in (1e-6, -1e-6))
    np.testing.assert_allclose(gradient.sum(), (ahead - behind) / 2e-6, rtol=1e-4)
    modules = Path(os.environ["ADJOIN_CACHE_DIR"]).glob("modules/*.py")
    emitted = max(len(module.read_text().splitlines()) for module in modules)
    print(json.dumps({"seconds": seconds, "peak": peak, "emitted": emitted}))


def measure(python, folder, text):
    (path := Path(folder, "model.py")).write_text(text)
    settings = os.environ | {"ADJOIN_CACHE_DIR": os.path.join(folder, "cache"), "OPENBLAS_NUM_THREADS": "1"}
    command = [python, __file__, "--child", str(path)]
    done = subprocess.run(command, env=settings, stdout=subprocess.PIPE, check=True, timeout=MOST_SECONDS)
    disk = sum(file.stat().st_size for file in Path(folder, "cache").rglob("*") if file.is_file())
    return json.loads(done.stdout) | {"disk": disk / 1e6}


def report(python, name, lines, schemes, edits):
    for scheme in schemes:
        text = model(lines, scheme)
        versions = {"cold": text, "new comment": f"# A column.\n{text}", "one function": with_a_new_formula(text)}
        with tempfile.TemporaryDirectory() as folder:
            for case, source in list(versions.items())[: 3 if edits and scheme == schemes[0] else 1]:
                found = measure(python, folder, source)
                sizes = f"{found['emitted']} | {found['peak']:.0f} | {found['disk']:.1f}"
                print(f"| {name} | {lines} | {scheme} | {case} | {found['seconds']:.1f} | {sizes} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", nargs="*", type=int, default=[100, 1000])
    parser.add_argument("--schemes", nargs="+", choices=list(SCHEMES), default=list(SCHEMES))
    parser.add_argument("--against", metavar="PYTHON", help="another installation, which is measured too")
    parser.add_argument("--cold", action="store_true", help="make no edits")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        sys.exit(first_gradient(options.child))
    print(
        "| adjoin | lines | scheme | case | CPU s | emitted lines | peak MB | cache MB |", "| --- " * 8 + "|", sep="\n"
    )
    for size in options.lines:
        report(sys.executable, "this", size, options.schemes, not options.cold)
        if options.against:
            report(options.against, "other", size, options.schemes[:1], False)
