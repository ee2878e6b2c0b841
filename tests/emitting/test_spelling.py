"""The user's text stays text, and constants keep their values, wherever they enter emitted code."""

import builtins
import enum
import keyword
import sys
import types

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from adjoin import differentiate, runtime
from adjoin.compiler.backend.wrapping import fitted
from adjoin.compiler.base.spelling import attribute_step, key_text, keyword_text, literal
from adjoin.compiler.driver.generate import standalone

PIECES = [*"\"'\\\n\r\0#{}()[],:= .%-\ud800\u2028ﬁé", '"""', "__import__", "__function__", "__globals__", "np.", "1/0"]
TEXTS = st.one_of(st.text(), st.lists(st.sampled_from(PIECES), max_size=60).map("".join))
NUMBERS = [st.integers(), st.floats(), st.complex_numbers(), st.floats(width=32).map(np.float32)]
NUMBERS += [st.integers(0, 255).map(np.uint8), st.booleans(), st.booleans().map(np.bool_)]
KEYS = st.recursive(
    st.one_of(TEXTS, st.binary(), st.none(), *NUMBERS),
    lambda inner: st.lists(inner, max_size=3).map(tuple),
    max_leaves=6,
)
quickly = settings(max_examples=150, deadline=None, derandomize=True, database=None)


@quickly
@given(st.one_of(KEYS, st.builds(slice, KEYS), st.builds(range, st.integers())))
@example(np.dtype([("a'\n", ">f8")]))
@example(b"bytes" * 100)
@example(np.str_("x" * 300))
def test_a_literal_gives_its_value_however_the_line_is_broken(value):
    exec("\n".join(fitted(f"found = check({literal(value)})", "")), names := {"np": np, "check": repr})
    assert names["found"] == repr(value)


def test_a_literal_does_not_depend_on_how_its_value_prints():
    class Loud(str):
        __repr__ = __str__ = lambda self: "1/0"

    with np.printoptions(legacy="1.25"):
        text = literal((Loud("a"), np.float32(0.1), 10**5000))
    found = eval(text, {"np": np})
    assert found == ("a", np.float32(0.1), 10**5000) and type(found[1]) is np.float32


@quickly
@given(KEYS.filter(lambda key: not any(word in repr(key) for word in ("nan", "infj", "inf+", "inf-"))))
def test_a_key_needs_no_names(key):
    assert eval(key_text(key), {"__builtins__": {}}) == key


@quickly
@given(TEXTS)
def test_an_attribute_or_a_keyword_may_have_any_name(name):
    assert eval(f"dict({keyword_text(name, '1')})") == {name: 1}
    assert eval(f"p{attribute_step(name)}", {"p": types.SimpleNamespace(**{name: 1})}) == 1


SOURCE = """
class Box:
    pass

def helper(x, /, **named):
    return x * named[NAME]

def loss(p, mode, member, default=NAME):  # {comment}
    if p["x"][0] < 0:
        raise ValueError(f"{{NAME}} {{p['x'][0]}}" + {text})
    box = Box()
    setattr(box, NAME, getattr(p["space"], NAME))
    total = 0.0
    for k in range(len(p["x"])):
        total += p["x"][k] * p["table"][NAME] * TABLE[NAME][k]  # {comment}
    scale = helper(2.0, **{{NAME: 1.5}}) if mode == default and member is Mode[MEMBER] else 0.0
    return scale * total * getattr(box, NAME), {{NAME: (box, member, mode)}}
"""


def check_everywhere(name, folder, monkeypatch):
    """The name is an attribute, a key, a keyword, a string, a message, a comment, and that of a function and a file."""
    monkeypatch.setitem(sys.modules, "spelled", module := types.ModuleType("spelled"))
    member = f"m{name}" if name.startswith("_") or name in ("", "mro") else name
    mode = enum.Enum("Mode", [member], module="spelled")
    visible = "".join(c for c in name if c.isprintable())
    source = SOURCE.format(comment=visible, text=ascii(name))
    path = folder / f"{len(list(folder.iterdir()))}{visible.replace('/', '')[:40]}.py"
    path.write_text(source, encoding="utf-8")
    vars(module).update(NAME=name, MEMBER=member, Mode=mode, TABLE={name: np.array([1.0, 2.0])})
    exec(compile(source, path, "exec"), vars(module))
    if not {"\0", "\ud800"} & set(name):
        module.loss.__name__ = name.lstrip("_")
        module.helper.__name__ = module.Box.__name__ = name

    p = {"x": np.ones(2), "table": {name: 2.0}, "space": types.SimpleNamespace(**{name: 5.0})}
    derivative = differentiate(module.loss, backend="python", aux=True)
    arguments = {"p": p, "mode": name, "member": mode[member], "default": name}
    exec(standalone([(derivative._request("grad", 4), arguments)], name, "").text, emitted := {})
    for grad in (derivative.grad, next(x for key, x in emitted.items() if key.endswith("_grad"))):
        p["x"][0] = 1.0
        gradient, aux = grad(p, name, mode[member])
        assert list(gradient["x"]) == [30, 60] and gradient["table"] == {name: 45}
        assert vars(gradient["space"]) == {name: 18}
        assert vars(aux[name][0]) == {name: 5} and aux[name][1:] == (mode[member], name)
        p["x"][0] = -1.0
        with pytest.raises(ValueError) as caught:
            grad(p, name, mode[member])
        assert caught.value.args[0].startswith(f"{name} -1.0{name}")


@pytest.mark.parametrize(
    "name", ["", "T-1", "lambda", "np", "entry", "len", "d_x", "__debug__", "ﬁ", "".join(PIECES) * 3], ids=range(10)
)
def test_one_name_in_every_place(name, tmp_path, monkeypatch):
    check_everywhere(name, tmp_path, monkeypatch)


@settings(quickly, max_examples=10)
@given(
    st.one_of(TEXTS, st.sampled_from([*keyword.kwlist, *runtime.__all__, *(x for x in dir(builtins) if x.islower())]))
)
def test_any_name_in_every_place(tmp_path_factory, name):
    with pytest.MonkeyPatch.context() as monkeypatch:
        check_everywhere(name, tmp_path_factory.mktemp("spelled"), monkeypatch)
