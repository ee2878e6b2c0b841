"""JAX versions of the workloads that are made of products. A form named "library" has none of the workload's loops."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

jax.config.update("jax_enable_x64", True)


def covariance(data, target, form="scan"):
    n, m = data.shape
    centred = data - jnp.mean(data, axis=0)
    columns = jnp.arange(m)

    def row(i, column):
        return jnp.where(columns >= i, column @ centred / (n - 1), 0.0)

    def write_row(i, upper):
        return upper.at[i].set(row(i, centred[:, i]))

    if form == "library":
        return jnp.sum((centred.T @ centred / (n - 1) - target) ** 2)
    if form == "scan":
        upper = lax.map(lambda each: row(*each), (columns, centred.T))
    else:
        upper = lax.fori_loop(0, m, write_row, jnp.zeros((m, m)))
    return jnp.sum((upper + jnp.triu(upper, 1).T - target) ** 2)


def triangular(a, b, c, alpha, form="scan"):
    """The loops take a whole row at a time. No row of `b` is read after it is written, so they need not carry it."""
    rows = jnp.arange(len(b))
    if form == "library":
        new = b + jnp.tril(a, -1).T @ b
        return jnp.sum((c + alpha * jnp.tril(new @ new.T)) ** 2)
    new = b + lax.map(lambda each: jnp.where(rows > each[0], each[1], 0.0) @ b, (rows, a.T))
    update = lax.map(lambda each: jnp.where(rows <= each[0], new @ each[1], 0.0), (rows, new))
    return jnp.sum((c + alpha * update) ** 2)


def normal_equations(a, x, b, form="plain"):
    residual = (a @ x - b) @ a if form == "factored" else (a @ x) @ a - b @ a
    return jnp.sum(residual**2)


def basis_change(a, basis, target, form="stack"):
    r, q, p = a.shape
    if form == "einsum":
        changed = jnp.einsum("rqs,sp->rqp", a, basis)
    else:
        changed = (a.reshape((r, q, 1, p) if form == "stack" else (r * q, p)) @ basis).reshape(r, q, p)
    return jnp.sum((changed - target) ** 2)


def _forms(function, *forms):
    return {form: partial(function, form=form) for form in forms}


VARIANTS = {
    "covariance": _forms(covariance, "scan", "fori_loop", "library"),
    "triangular": _forms(triangular, "scan", "library"),
    "normal_equations": _forms(normal_equations, "plain", "factored"),
    "basis_change": _forms(basis_change, "stack", "flat", "einsum"),
}
