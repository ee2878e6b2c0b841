"""All that needs a GPU, within ten minutes and with no network: the tests, compute-sanitizer and the benchmark.

It runs in the Python that starts it, from a checkout of any name, and installs nothing there. Packages that this Python
lacks come from the wheels in --wheels; with none there, it says how to get them. JAX, PyTorch and compute-sanitizer are
used if they are found. Each stage writes its log as it goes, and a line of summary.txt when it ends.
"""

import argparse
import collections
import contextlib
import importlib.metadata
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
# What to install for each module. Other versions of Numba will not do.
NEEDED = {name: name for name in "click greenlet libcst numpy psutil pytest scipy tqdm".split()}
NEEDED |= {"xdist": "pytest-xdist", "numba": "numba==0.68.*", "numba_cuda": "numba-cuda[cu13]==0.30.*"}
NEEDED |= {"cupy": "cupy-cuda13x[ctk]"}
GRACE = 8  # seconds, in which a stage that is interrupted may write its summary
# The runtime's own kernels come first: if they fail, all else does.
TESTS = "launches", "device_memory", "routines", "graphs", "arrays", "kernels"


class Stage(NamedTuple):
    name: str
    share: int  # of the time that is left, beside the shares of the later stages
    command: list[str] | None  # None if its tool is missing


def first_gradient():
    import cupy
    import numba

    import adjoin

    runtime = cupy.cuda.runtime
    name, driver = runtime.getDeviceProperties(0)["name"].decode(), runtime.driverGetVersion()
    print(f"{name}, driver {driver}, CuPy {cupy.__version__}, Numba {numba.__version__}")
    is_right = bool((adjoin.grad(lambda x: cupy.sum(cupy.sin(x)))(cupy.zeros(1000)).get() == 1).all())
    print("the gradient of a sum of sines is", "right" if is_right else "WRONG")
    sys.exit(not is_right)


def pytest_runtest_logreport(report):
    """This module is pytest's plugin too, so that a stage which is cut short has told why its tests failed."""
    if report.failed:
        print(f"\n{report.longreprtext}\n", flush=True)


def missing():
    names = [name for name in NEEDED if importlib.util.find_spec(name) is None]
    if "numba" not in names and not importlib.metadata.version("numba").startswith("0.68."):
        names.append("numba")
    return [NEEDED[name] for name in names]


def provide(wheels, target):
    """Install what is missing into the folder `target`."""
    if not (wanted := missing()):
        return
    if not (files := sorted(wheels.glob("*.whl"))):
        names = " ".join(f'"{name}"' for name in wanted)
        command = f"pip download -d {wheels} {names}"
        sys.exit(f"Packages are missing. With this version of Python and a network, run\n\n    {command}")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--target", target, *files], check=True)


def stages(scale):
    folder, workers = ROOT / "tests" / "cuda", min(len(os.sched_getaffinity(0)), 12)
    first = [folder / f"test_{name}.py" for name in TESTS]
    files = [*first, *sorted(set(folder.glob("test_*.py")) - set(first))]
    flags = f"-v --tb=short --no-summary -p gpu_report -p no:cacheprovider --numprocesses {workers}"
    pytest = [sys.executable, "-m", "pytest", *flags.split(), *files]
    benchmark = [sys.executable, ROOT / "benchmarks" / "gpu.py", "--scale", str(scale)]
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path="/usr/local/cuda/bin")

    def sanitized(tool):
        # One test asks for too much memory. CuPy's pool would hide an access beyond the end of an array.
        options = f"--tool {tool} --target-processes all --report-api-errors no --error-exitcode 1".split()
        return sanitizer and ["env", "ADJOIN_TEST_NO_POOL=1", sanitizer, *options, *pytest]

    return [
        Stage("first-gradient", 5, [sys.executable, Path(__file__).resolve(), "--first-gradient"]),
        Stage("tests", 14, pytest),
        Stage("memcheck", 10, sanitized("memcheck")),
        Stage("gradients", 15, [*benchmark, "--only", "arrays"]),
        Stage("kernels", 5, [*benchmark, "--only", "kernels"]),
        Stage("racecheck", 7, sanitized("racecheck")),
    ]


def run(command, log, seconds, environment):
    """The exit status, or None if the time ran out. No process that it started outlives this."""
    with log.open("w") as output:
        options = {"stdout": output, "stderr": subprocess.STDOUT, "start_new_session": True}
        process = subprocess.Popen(command, cwd=ROOT, env=environment, **options)
    try:
        return process.wait(max(seconds - GRACE, 0))
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(min(seconds, GRACE))
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def digest(text):
    """The lines of a log that go into the summary."""
    outcomes = re.findall(r"^\[gw\d+\] \[ *\d+%\] ([A-Z]+) (.*)", text, re.MULTILINE)
    if not outcomes:
        return re.findall(r"^(?:\||WRONG|FAILED|no peer|JAX|PyTorch).*", text, re.MULTILINE) or text.splitlines()[-5:]
    counts = collections.Counter(outcome.lower() for outcome, _ in outcomes)
    failures = [f"{outcome} {test}" for outcome, test in outcomes if outcome in ("FAILED", "ERROR")]
    findings = collections.Counter(
        re.findall(r"^========= ((?:Invalid|Error|Warning|\w+ SUMMARY).*)", text, re.MULTILINE)
    )
    return [", ".join(f"{count} {outcome}" for outcome, count in counts.items()), *failures[:10], *list(findings)[:10]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/gpu-report"), help="the folder for the results")
    parser.add_argument("--wheels", type=Path, default=Path("build/wheels"))
    parser.add_argument("--seconds", type=float, default=570, help="for everything")
    parser.add_argument("--scale", type=float, default=0.25, help="of the benchmark; 1 suits 80 GB")
    parser.add_argument("--first-gradient", action="store_true", help="do only the first stage, in this process")
    options = parser.parse_args()
    if options.first_gradient:
        first_gradient()
    end, plan, is_clean = time.monotonic() + options.seconds, stages(options.scale), True
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as site, (options.out / "summary.txt").open("w") as summary:
        provide(options.wheels, site)
        Path(site, "adjoin").symlink_to(ROOT)
        Path(site, "gpu_report.py").symlink_to(Path(__file__).resolve())
        path = os.pathsep.join(filter(None, [site, os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1", "NUMBA_ENABLE_CUDASIM": "0"}
        for position, (name, share, command) in enumerate(plan):
            start, log = time.monotonic(), options.out / f"{name}.log"
            seconds = (
                (end - start) * share / sum(each.share for each in plan[position:] if each.command or each.name == name)
            )
            if command is None:
                status, lines = None, [f"{name}: not run, since compute-sanitizer is not on the PATH"]
            else:
                status = run(command, log, seconds, environment)
                verdict = "cut short" if status is None else "FAILED" if status else "passed"
                details = [f"    {line}" for line in digest(log.read_text(errors="replace"))]
                lines = [f"{name}: {verdict} after {time.monotonic() - start:.0f} s", *details]
            is_clean &= status == 0
            for stream in (summary, sys.stdout):
                print(*lines, sep="\n", file=stream, flush=True)
    sys.exit(not is_clean)


if __name__ == "__main__":
    main()
