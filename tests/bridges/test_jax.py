"""`to_jax`, against JAX's own derivatives."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from checks import BACKEND, normal
from numpy.testing import assert_allclose

from adjoin import AdjoinError, to_jax

jax = pytest.importorskip("jax")
jnp = jax.numpy


def relax(p, steps, mode="sum"):
    u = p["u"]
    for _ in range(steps):
        u[1:] += p["k"] * np.sin(u[:-1])
    return np.sum(u * u) if mode == "sum" else {"u": u, "largest": np.argmax(u)}


def relax_in_jax(p, steps):
    u = jax.lax.fori_loop(0, steps, lambda _, u: u.at[1:].add(p["k"] * jnp.sin(u[:-1])), p["u"])
    return jnp.sum(u * u)


def assert_alike(found, expected):
    jax.tree.map(lambda x, y: assert_allclose(x, y, rtol=2e-5, strict=True), found, expected)


def test_under_jit_vmap_and_grad():
    p, bridged = {"u": jnp.asarray(normal(2, 4)), "k": jnp.array([0.1, 0.2])}, to_jax(relax, backend=BACKEND)
    found = jax.jit(jax.vmap(jax.value_and_grad(lambda p, n: 3 * bridged(p, n)), (0, None)))(p, 2)
    assert_alike(found, jax.vmap(jax.value_and_grad(lambda p: 3 * relax_in_jax(p, 2)))(p))
    assert_alike(3 * jax.vmap(bridged, (0, None))(p, 2), found[0])
    assert_allclose(p["u"], normal(2, 4), rtol=1e-6)


def test_a_structured_result_in_double_precision():
    bridged = to_jax(relax, like=lambda p, *_, **__: {"largest": 0, "u": p["u"]}, backend=BACKEND)
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    try:
        u = jnp.asarray(normal(4))
        found = jax.grad(jax.jit(lambda k: jnp.sum(bridged({"u": u, "k": k}, 2, mode="all")["u"] ** 2)))(0.3)
        assert_allclose(found, jax.grad(lambda k: relax_in_jax({"u": u, "k": k}, 2))(0.3), rtol=1e-13)
    finally:
        jax.config.update("jax_enable_x64", before)


def test_complex_cotangents():
    z, bridged = jnp.array([1 + 2j, 0.5 - 1j]), to_jax(lambda z: z * z * np.conj(z), like=lambda z: z, backend=BACKEND)
    assert_alike(jax.vjp(bridged, z)[1](z + 1j), jax.vjp(lambda z: z * z * jnp.conj(z), z)[1](z + 1j))


def test_what_would_be_wrong_is_refused():
    with pytest.raises(Exception, match=r"(?s)gives shapes \[\(2,\)\], not \[\(\)\].*like="):
        to_jax(lambda x: 2 * x, backend=BACKEND)(jnp.ones(2)).block_until_ready()
    with pytest.raises(Exception, match="needs a pure function"):
        jax.grad(to_jax(lambda x: x * np.random.normal(), backend=BACKEND))(1.0).block_until_ready()
    with pytest.raises(AdjoinError, match="takes no wrt"):
        to_jax(relax, wrt="p")


def test_outside_jit_a_second_gradient_compiles_nothing(caplog):
    p = {"u": jnp.asarray(normal(4)), "k": jnp.array(0.1)}
    gradient = jax.grad(pickle.loads(pickle.dumps(to_jax(relax, backend=BACKEND))))
    assert_alike(gradient(p, 2), jax.grad(relax_in_jax)(p, 2))
    with jax.log_compiles():
        gradient(p, 2)
    assert "Compiling" not in caplog.text


def test_no_tracer_is_kept():
    p = {"u": jnp.asarray(normal(4)), "k": jnp.array(0.1)}
    with jax.checking_leaks():
        found = jax.jit(jax.grad(to_jax(relax, backend=BACKEND)))(p, 2)
    assert_alike(found, jax.grad(relax_in_jax)(p, 2))


def test_neither_library_is_imported_until_it_is_used():
    program = "import sys; from adjoin import *; assert not {'jax', 'torch', 'libcst'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
