"""Source as people keep it, through the decorator and through `adjoin emit`."""

import ast
import importlib
import os
import runpy
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import jupyter_client
import numpy as np
import pytest
from test_emit import emit, emitted, folder  # noqa: F401 (the fixture)

from adjoin import AdjoinError, differentiate


def gradient(function, x=3.0):
    return differentiate(function, backend="python").grad(x)


def both_gradients(name="model.py"):
    command = shlex.join([f"{name}:f", "--example", "1.0"])
    return gradient(runpy.run_path(name)["f"]), emitted(command, "python")["f_grad"](3.0)


# Files

BODY = 'g = "é" and (lambda é: é * é)\nif g:\n\tdef f(x):\n\t\t"""Été\n"""\n\t\ty = g(x) * \\\n 2\n\t\treturn y'
SAVED = pytest.mark.parametrize(
    "encoding, newline, first",
    [
        ("utf-8", "\r\n", ""),
        ("utf-8", "\r", ""),
        ("utf-8-sig", "\r\n", ""),
        ("utf-8-sig", "\n", "# coding: utf-8\n"),
        ("latin-1", "\n", "# coding: latin-1\n"),
        ("cp1252", "\r\n", "#!/usr/bin/env python\n# -*- coding: cp1252 -*-\n# €\n"),
        ("utf-8", "\n", "\f\n# no line ends at \x0b, \x1c, \x85 or \u2028\n"),
    ],
)


@SAVED
def test_files_as_editors_save_them(encoding, newline, first):
    Path("model.py").write_text(first + BODY, encoding, newline=newline)
    assert both_gradients() == (12, 12)


@SAVED
def test_a_refusal_quotes_the_right_line(encoding, newline, first):
    text = first + BODY.replace("return y", "class É: pass")
    Path("model.py").write_text(text, encoding, newline=newline)
    wanted = rf"model.py:{text.count(chr(10)) + 1}: .*\n    class É: pass\n"
    with pytest.raises(AdjoinError, match=wanted):
        gradient(runpy.run_path("model.py")["f"])


LAYOUTS = {
    "form feed before def": "\fdef f(x):\n    y = x * x\n    return 2 * y\n",
    "form feeds inside": "def f(x):\n    y = x *\fx\n\f\n\f    return 2 * y\n",
    "one line": "def f(x): y = x * x; return 2 * y;",
    "comments at the margin": "if 1:\n  def f(x):\n# a\n    y = (x *  # b\n# c\nx)\n\n        # d\n    return 2 * y\n",
    "backslashes": "def \\\nf(x) \\\n:\n    y = \\\n      x * x\n    return \\\n2 * y\n",
    "decorators": "same = lambda g: g\n@same\n\n@(\n  same\n)\ndef f(x):\n    return 2 * x * x\n",
    "no spaces": "def f(x):\n    return(2*x*x)if(x>0)and not(x>9)else-x\n",
    "two of one name": "if 1:\n    def f(x): return 2 * x * x\nelse:\n    def f(x): return x\n",
    "micro and mu": "def f(x):\n  µ = x\n  for _ in range(int(x)):\n    µ = μ + x * x\n  return (μ - x) * 2 / 3\n",
    "nonlocal micro": "def f(x):\n  µ = 0.0\n  def g(*ﬁ):\n    nonlocal µ\n    µ = 2 * x * ﬁ[0]\n  g(x)\n  return µ\n",
    "other scripts": "def f(x):\n    速度, ẋ, a·b = x, 2, x\n    return 速度 * ẋ * a·b\n",
    "private names": "class A:\n  __k = 2\n  def m(self):\n    return lambda x: self.__k * x * x\nf = A().m()\n",
}


@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(text):
    Path("model.py").write_text(text, "utf-8")
    assert both_gradients() == pytest.approx((12, 12))


def test_a_layout_that_libcst_cannot_parse_is_refused(monkeypatch):
    monkeypatch.setenv("ADJOIN_CACHE_DIR", os.path.abspath("cache"))  # the same code in another layout would serve
    Path("model.py").write_text("def f(x):\n    y = x * x\n    \\\n    return 2 * y\n")
    with pytest.raises(AdjoinError, match=r"(?s)model.py:1: .*cannot parse f.*formatter"):
        gradient(runpy.run_path("model.py")["f"])


@pytest.mark.parametrize(
    "line",
    [
        "e, f, g = lambda x: x, lambda x: 2 * x * x, lambda x: -x",
        "é = 'ééé'; f = lambda x: 2 * x * x; g = lambda x: 3 * x * x",
        "f = (lambda k: lambda x: k * x * x)(2)",
        "f = lambda x: (lambda x: x * x)(x) + (lambda x: x * x)(x)",
        "f = lambda x: (lambda x, g=lambda x: x * x: 2 * g(x))(x)",
        "f = (lambda g=lambda x: 2 * x * x: g)()",
        "f = [lambda x, k=k: k * x * x for k in (lambda: (1, 2))()][1]",
        "f = {1: lambda x: x, 2: lambda x: (2 *  # two\n x) * \\\n x, 3: lambda x: x}[2]",
        "g, h = lambda: 2, lambda: 3\nf = lambda x: g() * x * x + h()",
    ],
)
def test_lambdas_on_one_line(line):
    Path("model.py").write_text(line, "utf-8")
    assert both_gradients() == (12, 12)


PACKAGE = {
    "modèles/__init__.py": "from .parts import square as carré",
    "modèles/parts.py": "def square(x): return x * x\ndef half(x): return x / 2",
    "modèles/deep/__init__.py": "",
    "modèles/deep/constants.py": "K = 4.0",
    "modèles/deep/模型.py": """from .. import carré
from . import constants
def f(x):
    from ..parts import half
    return constants.K * half(carré(x))
""",
}


def test_a_package_with_relative_imports():
    for name, text in PACKAGE.items():
        (path := Path("my données", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    assert emitted("'my données/modèles/deep/模型.py:f' --example 1.0", "python")["f_grad"](3.0) == 12
    assert gradient(importlib.import_module("modèles.deep.模型").f) == 12


def test_a_package_in_a_zip_file():
    with zipfile.ZipFile("all.zip", "w") as archive:
        for name, text in PACKAGE.items():
            archive.writestr(name, text)
    sys.path.insert(0, os.path.abspath("all.zip"))
    assert gradient(importlib.import_module("modèles.deep.模型").f) == 12
    assert emitted("modèles.deep.模型:f --example 1.0", "python")["f_grad"](3.0) == 12


# Text stays text

TEXTS = ['"""', "'''", "\\", "\nspilt = 1\n", "\rspilt = 1\r", "coding: rot13", "{x} %s \\N{", "\x0c\u2028\x1b", "😀"]


@pytest.mark.parametrize("text", TEXTS)
def test_text_stays_text(text):
    """In a file name, a docstring, a line, a key, a message and the example."""
    name = f"a{text}b.py"
    Path(name).write_text(
        f"""import numpy as np
def f(x, table, word={text!r}):
    {text!r}
    for i in range(len(x)):  # {text!r} \\
        assert x[i] > 0, {text!r}
        x[i] *= x[i] * table[word]
    return x.sum() + x[2]
""",
        "utf-8",
    )
    example = f"np.ones(3), {{{text!r}: 1.0}}  # {text.split()[0] if text.strip() else ''}"
    found = emitted(shlex.join([f"{name}:f", "--example", example]), "python")
    assert "spilt" not in found
    assert list(found["f_grad"](x := np.array([1.0, 2.0, 3.0]), {text: 2.0})) == [4, 8, 24]
    with pytest.raises(AssertionError) as caught:
        found["f_grad"](-x, {text: 2.0})
    assert str(caught.value) == text
    with pytest.raises(IndexError) as caught:
        found["f_grad"](x[:2], {text: 2.0})
    assert f"{name}:7" in str(caught.value)
    assert ast.get_docstring(ast.parse(Path("out.py").read_bytes())) is None


@pytest.mark.skipif(sys.platform != "linux", reason="other systems take only names that are Unicode")
def test_a_file_name_that_is_not_unicode():
    Path(name := os.fsdecode(b"mod\xe8le.py")).write_text("def f(x):\n    return [x, 2 * x * x][int(x) // 2]\n")
    assert both_gradients(name) == (12, 12)


@pytest.mark.parametrize("before", range(0, 130, 13))
def test_the_header_never_names_an_encoding(before):
    Path("model.py").write_text("def f(é, note):\n    return é * é\n", "utf-8")
    example = f"1.0, '{' ' * before} coding: ascii'"
    assert emitted(shlex.join(["model.py:f", "--example", example]), "python")["f_grad"](3.0, example[6:-1]) == 6


# Edits after import

EDITED = """def f(x, y=1.0):
    for k in (1, 2):
        if x > 5:
            break   # enough
        x = k * x + 2.0
    assert x > 0
    return -x * y + dict(a=x, b=y)["a"] + [x, y, x][1:2][0] + abs(x)
"""


@pytest.mark.parametrize(
    "old, new",
    [
        ("2.0", "3.0"),
        ("k * x", "k / x"),
        ("k * x", "x * k"),
        ("(1, 2)", "(1, 3)"),
        ("-x", "+x"),
        (" > 5", " < 5"),
        ("break   ", "continue"),
        ("def", "\ndef"),
        ("return", "return ("),
        ("x, y=1.0", "y, x=1.0"),
        ("a=x, b=y", "b=x, a=y"),
        ("1:2", "1,2"),
        ("abs(x)", "abs[x]"),
        ("x > 0", "x > 9"),
        ("enough", "\0"),
    ],
)
def test_source_that_changed_after_import_is_refused(old, new):
    Path("edited.py").write_text(EDITED)
    f = runpy.run_path(os.path.abspath("edited.py"))["f"]
    Path("edited.py").write_text(EDITED.replace(old, new))
    with pytest.raises(AdjoinError, match=r"(?s)edited.py:1: .*edited.py has changed since f was loaded.*Reload"):
        gradient(f)


def test_an_edit_elsewhere_in_the_file_does_no_harm():
    Path("edited.py").write_text("def f(x):\n    return x * x\n")
    f = runpy.run_path(os.path.abspath("edited.py"))["f"]
    Path("edited.py").write_text("def f(x):\n    return x * x  # squared\n\ndef g(): pass\n")
    assert gradient(f) == 6


def test_the_loaded_code_counts_until_it_is_reloaded():
    sys.path.insert(0, os.getcwd())
    Path("edited.py").write_text("def f(x):\n    return x * x\n")
    module = importlib.import_module("edited")
    assert gradient(module.f) == 6
    Path("edited.py").write_text("def f(x):\n    return x * x * x\n")
    assert differentiate(module.f, backend="python").jvp((3.0,), 1.0) == (9, 6)
    assert gradient(importlib.reload(module).f) == 27


def test_a_file_that_is_gone():
    Path("gone.py").write_text("def f(x):\n    return x * x\n")
    f = runpy.run_path(os.path.abspath("gone.py"))["f"]
    Path("gone.py").unlink()
    with pytest.raises(AdjoinError, match="source of f cannot be found, since .*gone.py cannot be read"):
        gradient(f)


# No source


def test_a_function_from_eval_is_refused():
    sourceless = eval("lambda x: x * x")
    with pytest.raises(AdjoinError, match=r"(?s)source of <lambda> cannot be found.*Define it in a file"):
        gradient(sourceless)
    with pytest.raises(AdjoinError, match=r"test_source.py:\d+: the source of <lambda> cannot be found"):
        gradient(lambda x: 2 * sourceless(x))


def test_emit_refuses_a_function_from_exec():
    Path("model.py").write_text("exec('def f(x): return x * x')")
    assert "Define it in a file" in emit("model.py:f --example 1.0", 1).output


@pytest.mark.parametrize("prompt", [False, True])
def test_the_plain_prompt_and_python_c(prompt):
    """Newer Pythons keep the text of some of these."""
    text = "import adjoin\ndef f(x): return x * x\n\nprint('gradient', adjoin.grad(f, backend='python')(3.0))\n"
    result = subprocess.run(
        [sys.executable, *(["-i"] if prompt else ["-c", text])], input=text, capture_output=True, text=True
    )
    refused = "the source of f cannot be found" in result.stderr and "Define it in a file" in result.stderr
    assert refused or sys.version_info >= (3, 13) and "gradient 6.0" in result.stdout, result.stderr


# Notebooks


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    """Runs a cell in a kernel of this Python's. Gives what it prints, or its error."""
    home = tmp_path_factory.mktemp("kernel")
    manager = jupyter_client.KernelManager(
        transport="ipc" if os.name == "posix" else "tcp",
        connection_file=str(home / "k.json"),
        kernel_spec_manager=jupyter_client.kernelspec.KernelSpecManager(kernel_dirs=[]),
    )
    manager.start_kernel(cwd=home, env=os.environ | {"IPYTHONDIR": str(home)})
    client = manager.client()

    def run(text):
        outputs = []
        reply = client.execute_interactive(text, output_hook=outputs.append, timeout=300)["content"]
        printed = (each["content"]["text"] for each in outputs if each["content"].get("name") == "stdout")
        return "".join(printed).strip() if reply["status"] == "ok" else f"{reply['ename']}: {reply['evalue']}"

    try:
        client.start_channels()
        client.wait_for_ready(120)
        run("import asyncio, adjoin\ndef show(f): print(adjoin.grad(f, backend='python')(3.0))")
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_notebook(cell):
    cell("def helper(x):\n    return x * x")
    cell("@adjoin.differentiate\ndef f(x):\n    return 2 * helper(x)")
    assert cell("print(f.grad(3.0))") == "12.0"
    cell("def helper(x):\n    return x * x * x")
    assert cell("print(f.grad(3.0))") == "54.0"
    cell("old = f\n@adjoin.differentiate(backend='python')\ndef f(x):\n    return 3 * helper(x)")
    assert cell("print(f.grad(3.0), old.grad(3.0))") == "81.0 54.0"

    # Magics, and what IPython takes off a cell
    assert cell("%precision 3\nhere = %pwd\ndef f(x):\n    return 2 * x * x\n%xmode Plain\nshow(f)").endswith("12.0")
    assert cell("\n\n    def f(x):\n        return 3 * x * x\n    show(f)") == "18.0"
    assert cell(">>> def f(x):\n...     return 4 * x * x\n>>> show(f)") == "24.0"
    assert cell("%%capture\ndef f(x):\n    return 5 * x * x") + cell("show(f)") == "30.0"
    assert cell("%time show(f)").startswith("30.0")
    cell("%%writefile kept.py\ndef f(x):\n    return 6 * x * x")
    assert cell("%run kept.py\nshow(f)") == "36.0"
    cell("%%time\ndef f(x):\n    return x * x")
    assert "with no %% magic" in (found := cell("show(f)")) or found == "6.0"

    assert cell("k = await asyncio.sleep(0, 7.0)\ndef f(x):\n    return k * x * x\nshow(f)") == "42.0"
    assert cell("f, g = lambda x: x * x, lambda x: -x\nshow(f); show(g)") == "6.0\n-1.0"

    # IPython compiles each statement alone, and with the features of earlier cells.
    assert cell("import numpy as np\ndef f(x):\n    return (np\n  .sum(a=x * np.ones(2)))\nshow(f)") == "2.0"
    cell("from __future__ import annotations")
    assert cell("def f(x):\n    def g(y: Real): return y * y\n    return g(x)\nshow(f)") == "6.0"

    refusal = cell("%precision 3\ndef f(x):\n    class A: pass\nshow(f)")
    assert refusal.startswith("AdjoinError") and ":3: `class` statements" in refusal and "class A: pass" in refusal
