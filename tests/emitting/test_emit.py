"""`adjoin emit`, and the files that it writes."""

import importlib
import os
import runpy
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from checks import BACKEND, normal
from click.testing import CliRunner
from numpy.testing import assert_allclose

import adjoin
from adjoin import AdjoinError, differentiate
from adjoin.cli import main

WORKLOADS = Path(__file__).parents[2] / "benchmarks" / "workloads"
ALL_MODES = "--mode grad --mode value_and_grad --mode vjp --mode jvp"
KERNEL_STYLE = "RUF059,PLR1716"  # an unused result of an outlined loop; a range check that is not chained
X, Y = normal(4), normal(4, seed=1)
PREAMBLE = "import numba\nimport numpy as np\nfrom adjoin import differentiate\n"
LOSS = "def loss(x, k, steps=2):\n    return steps * np.sum(k * x * x)\n"
VECTORS = "model.py:loss --example 'np.ones(3), np.ones(3)'"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    forget_imports()


def forget_imports():
    for name, module in list(sys.modules.items()):
        if Path(vars(module).get("__file__") or "/").is_relative_to(Path.cwd()):
            del sys.modules[name]
    importlib.invalidate_caches()


def write(text, name="model.py"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(PREAMBLE + textwrap.dedent(text), encoding="utf-8")


def emit(line, status=0):
    """Runs the command in this process. An exception that would be a traceback fails the test."""
    forget_imports()
    result = CliRunner().invoke(main, ["emit", *shlex.split(line)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def emitted(line, backend=BACKEND):
    emit(f"{line} --backend {backend} -o out.py")
    return runpy.run_path("out.py")


def python(*args, **environment):
    result = subprocess.run([sys.executable, *args], capture_output=True, text=True, env=os.environ | environment)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def assert_tidy(*files):
    python(
        "-m", "ruff", "check", "--isolated", "--no-cache", "--output-format=concise", "--ignore", KERNEL_STYLE, *files
    )
    assert [line for file in files for line in Path(file).read_text("utf-8").splitlines() if len(line) > 120] == []


# Targets, types and modes


def test_every_mode_is_called_as_its_method():
    write(LOSS)
    out = emitted(f"{VECTORS} --wrt x,k {ALL_MODES}")
    assert_allclose(out["loss_grad"](X, k=Y), (4 * X * Y, 2 * X * X))
    assert_allclose(out["loss_value_and_grad"](X, Y, steps=1)[0], Y @ X**2)
    assert_allclose(out["loss_vjp"](X, Y)[1](0.5), (2 * X * Y, X * X))
    assert_allclose(out["loss_jvp"]((X, Y), (X, Y))[1], 6 * Y @ X**2)
    with pytest.raises(AdjoinError, match="one tuple"):
        out["loss_jvp"](np.array([X, Y]), (X, Y))
    assert_tidy("out.py")


def test_it_prints_the_gradient_by_default():
    write(LOSS + "print('loading')\n")
    result = emit(VECTORS)
    assert "def loss_grad(x, k, steps=2):" in result.stdout and "loss_jvp" not in result.stdout
    assert "@compiled" in result.stdout and "loading" not in result.stdout
    assert "@compiled" not in emit(f"{VECTORS} --backend python").stdout
    assert os.listdir() == ["model.py"]


@pytest.mark.parametrize("wrt, want", [("k", 8.0), ("1", 8.0), ("-2", 8.0), ("k,", (8.0,)), ("'k, x'", (8.0, 24.0))])
def test_wrt(wrt, want):
    write(LOSS)
    assert emitted(f"model.py:loss --example '1.0, 1.0' --wrt {wrt}")["loss_grad"](2.0, 3.0) == want


@pytest.mark.parametrize("target", ["package.model:loss", "package/model.py:loss"])
def test_a_module_of_a_package(target):
    write("GAIN = 3.0", "package/__init__.py")
    write("from . import GAIN\ndef loss(x: float): return GAIN * x\nassert __name__ != '__main__'", "package/model.py")
    assert emitted(target)["loss_grad"](1.0) == 3


@pytest.mark.parametrize("name", ["scripts/my-model.py", "model.v2.py", "Model.PY"])
def test_files_that_import_could_not_name(name):
    write("def loss(x: float): return x * x", name)
    assert emitted(f"{name}:loss")["loss_grad"](3.0) == 6


def test_a_bare_file_means_each_decorated_function():
    write("@differentiate\ndef imported(x: float): return x", "other.py")
    write("""
        from other import imported
        def plain(x: float): return x
        @differentiate(wrt="y")
        def one(x: float, y: float): return x * y
        @differentiate(aux=True)
        def two(x: float): return x * x, "aux"
    """)
    out = emitted("model.py")
    assert [name for name in out if name.endswith("_grad")] == ["one_grad", "two_grad"]
    assert (out["one_grad"](2.0, 3.0), out["two_grad"](3.0)) == (2, (6, "aux"))


def test_the_example_sees_the_modules_names_and_takes_keywords():
    write(LOSS + "START = np.ones((2, 2))")
    assert_allclose(emitted("model.py:loss --example 'START, k=np.pi'")["loss_grad"](np.eye(3), 1.0), 4 * np.eye(3))


@pytest.mark.parametrize(
    "header",
    [
        "@numba.njit('float64(float64[:], float64, int64)')\ndef loss(x, k, n):",
        "@differentiate\n@numba.njit('f8(f8[::1], f8, i4)')\ndef loss(x, k, n):",
        "def loss(x: numba.float64[:], k: float, n: int):",
        "def loss(x: 'numba.float64[:]', k: np.float64, *, n=1):",
        "@numba.njit\ndef loss(x: 'numba.float64[:]', k: float, n: int = 1):",
        "def loss(x: np.ndarray[tuple[int], np.dtype[np.float64]], k: float, n: int, *rest, **options):",
    ],
)
def test_types_from_signatures_and_annotations(header):
    write(header + "\n    return n * k * np.sum(x * x)")
    assert_allclose(emitted("model.py:loss")["loss_grad"](X, 0.5, n=3), 3 * X)


def test_methods_and_partials():
    write("""
        import functools
        class Model:
            def __init__(self, w): self.w = w
            @differentiate
            def loss(self, x): return self.w * x * x
        model = Model(2.0)
        half = functools.partial(lambda x, k: k * x, k=0.5)
    """)
    assert emitted("model.py:model.loss --example 1.0")["loss_grad"](3.0) == 12
    assert emitted("model.py:half --example 1.0")["half_grad"](3.0) == 0.5
    gradient = emitted("model.py:Model.loss --example 'model, 1.0'")["loss_grad"]
    assert gradient(sys.modules["model"].Model(1.0), 3.0) == 6


# Failures


@pytest.mark.parametrize(
    "line, message",
    [
        ("", "TARGET"),
        ("absent.py:loss", "there is no file absent.py"),
        ("absent.module:loss", "there is no module"),
        (":loss", "there is no module"),
        ("./model:loss", "there is no module"),
        ("model.py:lose", "has no function lose. It has: loss"),
        ("model.py", "has no @differentiate function"),
        ("model.py:loss", '--example "np.ones'),
        ("model.py:loss --example 'np.ones(3'", "SyntaxError"),
        ("model.py:loss --example nothing", "NameError"),
        ("model.py:loss --example 1.0", "missing a required argument: 'k'"),
        (f"{VECTORS} --wrt y", "parameters of loss are: x, k, steps"),
        (f"{VECTORS} --wrt ''", "at least one"),
        (f"{VECTORS} --mode gradient", "--mode"),
        (f"{VECTORS} --backend gpu", "--backend"),
        (f"{VECTORS} --check", "-o FILE"),
        (f"{VECTORS} -o .", "directory"),
    ],
)
def test_wrong_usage(line, message):
    write(LOSS)
    assert message in emit(line, status=2).stderr


@pytest.mark.parametrize("annotation", ["np.ndarray", "'np.ndarray'", "'N by 3'", "'Missing'", "list[float]"])
def test_annotations_that_give_no_rank(annotation):
    write(f"def loss(x: {annotation}, k: float): return k * x.sum()")
    assert "x: numba.float64[:, :]" in emit("model.py:loss", status=2).stderr


@pytest.mark.parametrize(
    "text, message",
    [
        ("def loss(x: float):\n    return x.hex()", "model.py:5: "),
        ("def loss(x: float:", "SyntaxError"),
        ("import absent", "at model.py:4: ModuleNotFoundError"),
        ("raise SystemExit(3)", "at model.py:4: SystemExit"),
        ("def loss(x: float, f=lambda x: x): return f(x)", "top level"),
        ("def loss(x: 'numba.float64[:]'): return x", "model.py:4: "),
    ],
)
def test_a_refusal_leaves_the_output_as_it_was(text, message):
    write("def loss(x: float): return x")
    emit("model.py:loss -o out.py")
    before = Path("out.py").read_bytes()
    write(text)
    assert message in emit("model.py:loss -o out.py", status=1).stderr
    assert Path("out.py").read_bytes() == before and sorted(os.listdir()) == ["model.py", "out.py"]


def test_a_file_named_like_another_module():
    write(LOSS, "sys.py")
    assert "Rename the file" in emit("sys.py:loss", status=1).stderr


def test_outputs_that_cannot_be_written():
    write(LOSS)
    assert "was not written by adjoin" in emit(f"{VECTORS} -o model.py", status=1).stderr
    assert "cannot write absent/out.py" in emit(f"{VECTORS} -o absent/out.py", status=1).stderr


def test_check():
    write(LOSS)
    assert "out of date" in emit(f"{VECTORS} -o out.py --check", status=1).stderr
    assert not Path("out.py").exists()
    emit(f"{VECTORS} -o out.py")
    emit(f"./{VECTORS} --mode grad --output out.py --check")
    Path("out.py").write_bytes(before := Path("out.py").read_bytes().replace(b"\n", b"\r\n"))
    emit(f"{VECTORS} -o out.py --check")
    write(LOSS.replace("x * x", "x"))
    assert "Run: adjoin emit model.py:loss" in emit(f"{VECTORS} -o out.py --check", status=1).stderr
    assert Path("out.py").read_bytes() == before


def test_the_header_is_a_command_that_writes_the_same_file():
    write(LOSS)
    emit(f"model.py:loss --example 'np.ones(3), {' + '.join(['1.0'] * 50)}' {ALL_MODES} -o out.py")
    before = Path("out.py").read_text()
    command = "\n".join(line[2:] for line in before.partition("\n\n")[0].splitlines()[2:])
    emit(command.removeprefix("adjoin emit"))
    assert Path("out.py").read_text().partition("\n\n")[2] == before.partition("\n\n")[2]
    assert_tidy("out.py")


# What emitted files do


@pytest.mark.parametrize("backend", ["python", "cpu"])
def test_every_shape_is_served(backend):
    write(LOSS)
    gradient = emitted(f"{VECTORS} --wrt x,k", backend)["loss_grad"]
    for x, k in [(X, Y), (X[::2], Y[::-2]), (X[:1], Y), (X, Y[:1]), (X[:0], Y[:0])]:
        for found, whole, like in zip(gradient(x, k, 1), np.broadcast_arrays(2 * k * x, x * x), (x, k)):
            assert_allclose(found, whole.sum(keepdims=True) if len(like) == 1 else whole, strict=True)
    with pytest.raises(ValueError, match="broadcast"):
        gradient(X, Y[:2])


@pytest.mark.parametrize("example", ["np.ones(1), np.ones(3)", "np.ones(1), np.ones(1)", "np.ones(0), np.ones(0)"])
def test_the_examples_shape_is_not_fixed(example):
    write(LOSS)
    out = emitted(f"model.py:loss --example '{example}' --mode grad --mode jvp")
    assert_allclose(out["loss_grad"](X, Y), 4 * X * Y)
    assert_allclose(out["loss_jvp"]((X, Y[:1]), Y)[1], 4 * Y[0] * X @ Y)


@pytest.mark.parametrize(
    "changed, message",
    [
        ({"x": np.ones(2)}, "x being a 2-D array of float64, but it is a 1-D array"),
        ({"x": np.ones((2, 2), np.float32)}, "float32"),
        ({"x": [[1.0]]}, "a list"),
        ({"k": np.ones(1)}, "k being a float"),
        ({"how": "mean"}, "how being 'sum'"),
        ({"axis": 1}, "axis"),
        ({"f": np.cos}, "f being sin"),
        ({"pair": (1.0, 2.0, 3.0)}, "pair being a tuple of 2"),
    ],
)
def test_other_types_are_refused(changed, message):
    write("""
        def loss(x, k=1.0, how="sum", axis=0, f=np.sin, pair=(1.0, 2.0)):
            return k * getattr(f(x), how)(axis)[0] * sum(pair)
    """)
    gradient = emitted("model.py:loss --example 'np.ones((3, 3))'")["loss_grad"]
    assert gradient(np.zeros((1, 2))).tolist() == [[3, 0]]
    with pytest.raises(AdjoinError, match=message):
        gradient(**{"x": np.ones((2, 2))} | changed)


def test_another_callee_or_class_of_the_same_name_is_refused():
    text = """
        class Layer:
            def apply(self, x): return {0} * x
        def f(x): return {0} * x
        def loss(x, f, layer): return f(layer.apply(x))
    """
    write(text.format(2))
    write(text.format(3), "other.py")
    gradient = emitted("model.py:loss --example '1.0, f, Layer()'")["loss_grad"]
    model, other = map(importlib.import_module, ("model", "other"))
    assert gradient(1.0, model.f, model.Layer()) == 4
    for args in ((other.f, model.Layer()), (model.f, other.Layer())):
        with pytest.raises(AdjoinError, match="other"):
            gradient(1.0, *args)


def test_another_lambda_is_not_mistaken_for_the_examples():
    write("def loss(x, f): return f(x)\none = lambda x: 2 * x\nother = lambda x: 3 * x")
    gradient = emitted("model.py:loss --example '1.0, one'")["loss_grad"]
    assert gradient(1.0, sys.modules["model"].one) == 2
    with pytest.raises(AdjoinError, match="written for f being"):
        gradient(1.0, sys.modules["model"].other)


@pytest.mark.parametrize("k", ["2.0", "2", "np.array(2.0)", "np.abs"])
def test_what_a_callee_has_captured_is_fixed_too(k):
    write("""
        def scaled(k): return lambda x: 2 * k(x) if callable(k) else k * x
        def loss(x, f): return f(x)
    """)
    gradient = emitted(f"model.py:loss --example '1.0, scaled({k})'")["loss_grad"]
    assert gradient(1.0, sys.modules["model"].scaled(eval(k))) == 2
    with pytest.raises(AdjoinError, match="written for"):
        gradient(1.0, sys.modules["model"].scaled(3.0))


def test_a_script_can_import_its_own_derivative():
    write(
        """
        class Layer:
            def apply(self, x): return 2 * x
        def loss(x, layer): return layer.apply(x)
        if __name__ == "__main__":
            from out import loss_grad
            print(loss_grad(1.0, Layer()))
    """,
        "encoding.py",
    )
    emitted("encoding:loss --example '1.0, Layer()'")
    assert python("encoding.py") == "2.0\n"


def test_globals_and_defaults_are_captured():
    write("""
        GAIN, COUNT, LIMITS, PHASE = np.float32(2), 3, [-np.inf, np.inf], complex(np.inf, -1)
        TABLE, ORDER, MASK = np.arange(600.0).reshape(2, -1).T / 7, np.array([1, 0]), np.array([True, False])
        def loss(x, w=np.array([1.0, np.nan]), options={"k": 2.0}, tiny=np.float32(0.1), kind=np.float64):
            y = np.clip(x[ORDER] * MASK, LIMITS[0], LIMITS[1]).astype(kind)
            return GAIN * COUNT * (TABLE @ y).sum() * w[0] * options["k"] * tiny * PHASE.imag
    """)
    gradient = emitted("model.py:loss --example 'np.ones(2)'")["loss_grad"]
    model = sys.modules["model"]
    want = differentiate(model.loss, backend="python").grad(X[:2])
    model.TABLE[:], model.GAIN = 0, 0
    assert_allclose(gradient(X[:2]), want, rtol=1e-14)
    assert "model import" not in Path("out.py").read_text()
    assert_tidy("out.py")


@pytest.mark.parametrize("backend", ["python", "cpu"])
def test_the_users_classes(backend):
    write("""
        import enum
        from dataclasses import dataclass
        from typing import NamedTuple
        class Diverged(Exception): pass
        class Kind(enum.Enum):
            SOFT, HARD = 1, 2
        class Result(NamedTuple):
            total: float
            kind: Kind
        @dataclass
        class Spring:
            k: np.ndarray
            count: int
        def loss(p, kind=Kind.SOFT):
            if p["x"][0] > 5:
                raise Diverged("too far")
            return Result(p["spring"].count * np.sum(p["spring"].k) * p["x"][0], kind)
    """)
    vjp = emitted("""model.py:loss --example '{"spring": Spring(np.ones(2), 1), "x": (1.0,)}' --mode vjp""", backend)
    model, vjp = sys.modules["model"], vjp["loss_vjp"]
    value, pullback = vjp({"spring": model.Spring(np.ones(3), 2), "x": (4.0,)})
    assert type(value) is model.Result and value == (24, model.Kind.SOFT)
    gradient = pullback(model.Result(1.0, None))
    assert (gradient["spring"].k.tolist(), gradient["spring"].count, gradient["x"]) == ([8, 8, 8], None, (6,))
    with pytest.raises(model.Diverged, match="too far"):
        vjp({"spring": model.Spring(np.ones(3), 2), "x": (6.0,)})
    with pytest.raises(AdjoinError, match="written for p being a dict"):
        vjp({"x": (6.0,)})
    assert_tidy("out.py")


NAMES = "entry np tape chain numba given tangent args value float l".split()


def test_names_of_parameters_hide_nothing():
    write(f"""
        from numpy import float32, inf, sum as total
        @differentiate(aux=True)
        def loss({", ".join(NAMES)}):
            return total(({" * ".join(NAMES)}) ** 0.5), (float32(1), inf)
    """)
    out, ones = emitted(f"model.py --example '*[np.ones(2)] * {len(NAMES)}' {ALL_MODES}"), [np.ones(1)] * len(NAMES)
    assert out["loss_grad"](**dict(zip(NAMES, ones))) == (0.5, (1, np.inf))
    assert out["loss_jvp"](ones, ones[0])[1] == out["loss_vjp"](*ones)[1](1.0) == 0.5


def test_names_of_keys_hide_nothing():
    keys = [*NAMES, "lambda", "p", "two words", "it's", 'a "b"\n', "é", "K", 1]
    write(f"KEYS = {tuple(keys)}\nk = 2.0\ndef loss(p): return k * sum([p[key] for key in KEYS])")
    gradient = emitted("model.py:loss --example 'dict.fromkeys(KEYS, 1.0)'")["loss_grad"]
    assert gradient(dict.fromkeys(keys, 1.0)) == dict.fromkeys(keys, 2.0)
    assert_tidy("out.py")


def test_text_stays_text(capsys):
    text, name = 'it\'s "é" \\ {x} # \'\'\' """\n\r\u2028second line' * 4, "modèle \"a\" 'b'\nc.py"
    write(
        f"""
        def perte(θ, note={text!r}):
            θ[0] *= θ[0]  # "quoted", ünïcode \\
            print(note)
            if θ[0] > 100:
                raise ValueError({text!r})
            return θ[0]
        """,
        name,
    )
    gradient = emitted(shlex.join([f"{name}:perte", "--example", "np.ones(\n2)"]))["perte_grad"]
    assert gradient(np.array([3.0])) == 6
    assert capsys.readouterr().out == text + "\n"
    with pytest.raises(ValueError) as caught:
        gradient(np.array([30.0]))
    assert str(caught.value) == text
    assert_tidy("out.py")


# The benchmark's programs


def workload_line(name):
    example = "**inputs(np.random.default_rng(0), 1e-4)"
    wrt = ",".join(importlib.import_module(name).WRT) + ","
    return shlex.join([f"{WORKLOADS / name}.py:objective", "--example", example, "--wrt", wrt])


@pytest.mark.parametrize("name", ["gmm", "heat2d", "lennard_jones", "lstm", "lu_logdet", "mlp", "ode"])
def test_workloads(name):
    workload = importlib.import_module(name)
    inputs = workload.inputs(np.random.default_rng(1), 4e-4)
    want = differentiate(workload.objective, workload.WRT, backend="python").grad(**inputs)
    for found, each in zip(emitted(workload_line(name))["objective_grad"](**inputs), want):
        assert_allclose(found, each, rtol=1e-9, atol=1e-12)
    emit(f"{workload_line(name)} --mode vjp --mode jvp -o compiled.py")
    assert_tidy("out.py", "compiled.py")


def test_the_output_is_deterministic_and_needs_no_compiler():
    line = f"{workload_line('heat2d')} -o out.py"
    emit(line)
    before = Path("out.py").read_bytes()
    python("-c", "from adjoin.cli import main; main()", "emit", *shlex.split(line), PYTHONHASHSEED="1")
    assert Path("out.py").read_bytes() == before
    program = """
        import sys, numpy as np, out
        u = np.ones((9, 12))
        assert (out.objective_grad(u, u, 0 * u, 0.0, 3)[0] == u).all()
        assert not [name for name in sys.modules if name.startswith(("libcst", "adjoin.compiler"))]
    """
    python("-c", textwrap.dedent(program))


def test_higher_modes():
    write("def loss(x, k):\n    x *= k\n    return np.sum(x**3)\n")
    out = emitted(f"{VECTORS} --mode jacobian --mode hessian --mode hvp --mode taylor --order 3")
    assert_allclose(out["loss_jacobian"](X, Y), 3 * X**2 * Y**3)
    assert_allclose(out["loss_hessian"](X, Y), np.diag(6 * X * Y**3))
    assert_allclose(out["loss_hvp"]((X, Y[:1]), Y), 6 * X * Y[0] ** 3 * Y)
    assert_allclose(out["loss_taylor"]((X, Y), X, 2), np.sum((X * Y) ** 3) * np.array([1, 3, 6]))
    with pytest.raises(AdjoinError, match="orders up to 3. Emit it with --order 4"):
        out["loss_taylor"]((X, Y), X, 4)
    assert subprocess.run([sys.executable, "-m", "ruff", "check", "--isolated", "out.py"]).returncode == 0
    assert "--order needs" in emit(f"{VECTORS} --order 3", status=2).output


def test_a_sparse_jacobian_keeps_its_pattern():
    write("@differentiate(sparsity=np.eye(4))\ndef squares(x):\n    return x * x\n")
    found = emitted("model.py --example 'np.ones(4)' --mode jacobian")["squares_jacobian"](X)
    assert_allclose(found.toarray(), np.diag(2 * X))


def test_arrays_that_are_deep_copied_must_share_as_in_the_example():
    write("""
        import copy
        def loss(x, pair):
            first, second = copy.deepcopy(pair)
            first *= x
            return np.sum(first * second)
    """)
    grad = emitted("model.py:loss --example 'np.ones(4), (np.ones(4), np.ones(4))'")["loss_grad"]
    assert_allclose(grad(X, (X, Y)), X * Y)
    with pytest.raises(AdjoinError, match=r"distinct\(pair\[0\], pair\[1\]\)"):
        grad(X, (Y, Y))


# Replacing files, and data files

posix = pytest.mark.skipif(os.name != "posix", reason="needs Unix permissions and pipes")
TABLE = """
    W, COUNTS = np.arange(3000.0).reshape(2, -1).T * {}, list(range(1500))
    def loss(x):
        return np.sum(W[:, 1] * x) + COUNTS[-1] * x[0]
"""
WITH_TABLE = "model.py:loss --example 'np.ones(1500)' --backend python"


def test_the_header_has_the_version_and_a_file_without_one_is_replaced():
    write(LOSS)
    emit(f"{VECTORS} -o out.py")
    text = Path("out.py").read_text()
    assert text.startswith(f"# Written by adjoin {adjoin.__version__}. Do not edit it.\n")
    Path("out.py").write_bytes(text.replace(f" {adjoin.__version__}.", ".", 1).replace("\n", "\r\n").encode())
    emit(f"{VECTORS} -o out.py --check")
    emit(f"{VECTORS} -o out.py")
    assert Path("out.py").read_text() == text


@pytest.mark.parametrize("start", ["# Written by adjoin, then by me\n", "# Mine, but the rest is:\n", '"""'])
def test_a_file_with_nearly_the_header_is_left(start):
    write(LOSS)
    Path("out.py").write_text(mine := start + emit(VECTORS).stdout)
    assert "was not written by adjoin" in emit(f"{VECTORS} -o out.py", status=1).stderr
    assert Path("out.py").read_text() == mine


@posix
@pytest.mark.parametrize("name", ["out.py", "out.data.npz"])
def test_a_pipe_is_left(name):
    write(TABLE.format(1))
    os.mkfifo(name)
    assert "is not a plain file" in emit(f"{WITH_TABLE} -o out.py", status=1).stderr
    assert Path(name).is_fifo() and len(list(Path().glob("out*"))) == 1


@posix
def test_the_mode_is_kept_and_the_data_is_as_private():
    write(TABLE.format(1))
    Path("out.py").touch(0o640)
    for mode, data_mode in ((0o640, 0o640), (0o700, 0o600), (0o644, 0o600)):
        Path("out.py").chmod(mode)
        emit(f"{WITH_TABLE} -o out.py")
        assert [Path(name).stat().st_mode & 0o777 for name in ("out.py", "out.data.npz")] == [mode, data_mode]


def test_large_globals_go_to_a_data_file():
    write(TABLE.format(2))
    expected = 2 * np.arange(1500.0, 3000.0) + 1499 * (np.arange(1500) == 0)
    emit(f"{WITH_TABLE} -o out.py")
    assert Path("out.py").stat().st_size < 5000
    assert_allclose(runpy.run_path("out.py")["loss_grad"](np.ones(1500)), expected)
    printed = emit(WITH_TABLE)
    exec(printed.stdout, names := {})
    assert_allclose(names["loss_grad"](np.ones(1500)), expected)
    assert "data file" in printed.stderr

    old = Path("out.data.npz").read_bytes()
    write(TABLE.format(3))
    emit(f"{WITH_TABLE} -o out.py --check", status=1)
    emit(f"{WITH_TABLE} -o out.py")
    emit(f"{WITH_TABLE} -o out.py --check")
    for spoil in (lambda path: path.write_bytes(old), Path.unlink):
        spoil(Path("out.data.npz"))
        emit(f"{WITH_TABLE} -o out.py --check", status=1)
        with pytest.raises(AdjoinError, match="keeps its large arrays in .*out.data.npz"):
            runpy.run_path("out.py")


def test_a_data_file_is_removed_or_replaced_only_if_it_is_adjoins():
    write(TABLE.format(1))
    emit(f"{WITH_TABLE} -o out.py")
    write(LOSS)
    emit(f"{VECTORS} -o out.py")
    assert not Path("out.data.npz").exists()
    np.savez("out.data.npz", mine=X)
    emit(f"{VECTORS} -o out.py")
    write(TABLE.format(1))
    assert "out.data.npz was not written by adjoin" in emit(f"{WITH_TABLE} -o out.py", status=1).stderr
    with np.load("out.data.npz") as data:
        assert_allclose(data["mine"], X)


def test_a_name_that_starts_with_an_underscore_is_called_like_any_other():
    write(LOSS.replace("def loss", "def _loss"))
    arguments = shlex.split(f"emit {VECTORS.replace(':loss', ':_loss')} --mode grad --mode jvp -o out.py")
    assert CliRunner().invoke(main, arguments).exit_code == 0
    emitted = runpy.run_path("out.py")
    assert_allclose(emitted["_loss_grad"](X, k=Y), 4 * Y * X)
    assert_allclose(emitted["_loss_jvp"]((X, Y), X)[1], np.sum(4 * Y * X * X))
