"""JAX versions of the workloads. VARIANTS lists the formulations an expert would try."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

jax.config.update("jax_enable_x64", True)


def repeat(step, state, count, remat=False):
    """Apply step count times; with remat, store only the state and recompute the rest."""
    if remat:
        step = jax.checkpoint(step, prevent_cse=False)
    return lax.scan(lambda s, _: (step(s), None), state, length=count)[0]


def rosenbrock(x):
    return jnp.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1.0 - x[:-1]) ** 2)


def logsumexp(x):
    return jax.nn.logsumexp(x)


def heat2d(u0, kappa, target, dt, nsteps, form="set"):
    rate = dt * kappa[1:-1, 1:-1]

    def laplacian(u):
        return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4.0 * u[1:-1, 1:-1]

    masked_rate = jnp.pad(rate, 1)
    step = {
        "set": lambda u: u.at[1:-1, 1:-1].set(u[1:-1, 1:-1] + rate * laplacian(u)),
        "pad": lambda u: u + jnp.pad(rate * laplacian(u), 1),
        "mask": lambda u: u + masked_rate * laplacian(jnp.pad(u, 1)),
    }[form]
    return 0.5 * jnp.sum((repeat(step, u0, nsteps) - target) ** 2)


def shallow_water(eta0, depth, eta_obs, dx, dt, nsteps, remat=False):
    g, coriolis, drag = 9.81, 1.0e-4, 1.0e-5
    ny, nx = eta0.shape

    def walls_x(a):
        return jnp.pad(a, ((0, 0), (1, 1)))

    def walls_y(a):
        return jnp.pad(a, ((1, 1), (0, 0)))

    def step(state):
        eta, ui, vi = state  # interior faces only
        u, v, h = walls_x(ui), walls_y(vi), depth + eta
        fx = walls_x(0.5 * (h[:, 1:] + h[:, :-1]) * ui)
        fy = walls_y(0.5 * (h[1:] + h[:-1]) * vi)
        eta = eta - dt / dx * (fx[:, 1:] - fx[:, :-1] + fy[1:] - fy[:-1])
        vort = coriolis + jnp.pad((vi[:, 1:] - vi[:, :-1] - ui[1:] + ui[:-1]) / dx, 1)
        bern = g * eta + 0.25 * (u[:, 1:] ** 2 + u[:, :-1] ** 2 + v[1:] ** 2 + v[:-1] ** 2)
        v_at_u = 0.25 * (v[1:, 1:] + v[1:, :-1] + v[:-1, 1:] + v[:-1, :-1])
        turn = 0.5 * (vort[1:, 1:-1] + vort[:-1, 1:-1]) * v_at_u
        ui = ui + dt * (turn - (bern[:, 1:] - bern[:, :-1]) / dx - drag * ui)
        u = walls_x(ui)
        u_at_v = 0.25 * (u[1:, 1:] + u[1:, :-1] + u[:-1, 1:] + u[:-1, :-1])
        turn = 0.5 * (vort[1:-1, 1:] + vort[1:-1, :-1]) * u_at_v
        vi = vi - dt * (turn + (bern[1:] - bern[:-1]) / dx + drag * vi)
        return eta, ui, vi

    start = (eta0, jnp.zeros((ny, nx - 1)), jnp.zeros((ny - 1, nx)))
    return 0.5 * jnp.sum((repeat(step, start, nsteps, remat)[0] - eta_obs) ** 2)


def gmm(alpha, mu, logdiag, lower, x, gamma, m, form="batched"):
    (n, d), k = x.shape, len(alpha)
    cols, rows = np.triu_indices(d, 1)
    q = jax.vmap(jnp.diag)(jnp.exp(logdiag)).at[:, rows, cols].set(lower)
    logdet = logdiag.sum(axis=1)
    if form == "batched":
        z = jnp.einsum("kba,kna->knb", q, x[None] - mu[:, None])
        dist2 = jnp.sum(z * z, axis=2).T
    else:  # Q x - Q mu for all components in one matrix product
        z = q.reshape(k * d, d) @ x.T - jnp.einsum("kba,ka->kb", q, mu).reshape(-1, 1)
        dist2 = jnp.sum((z * z).reshape(k, d, n), axis=1).T
    loglik = jnp.sum(jax.nn.logsumexp(alpha + logdet - 0.5 * dist2, axis=1))
    prior = m * logdet.sum() - 0.5 * gamma**2 * jnp.sum(q * q)
    return loglik - n * jax.nn.logsumexp(alpha) + prior


def lennard_jones(pos, box, cutoff, form="dense"):
    n = len(pos)
    shift = 4.0 * (cutoff**-12 - cutoff**-6)

    def energy(deltas, counted):
        r2 = sum((d - box * jnp.rint(d / box)) ** 2 for d in deltas)
        near = counted & (r2 < cutoff**2)
        s6 = 1.0 / jnp.where(near, r2, 1.0) ** 3
        return jnp.sum(jnp.where(near, 4.0 * (s6 * s6 - s6) - shift, 0.0))

    index, coords = jnp.arange(n), list(pos.T)
    if form == "dense":
        return energy([c[:, None] - c for c in coords], index[:, None] < index)

    # Pair i with (i + k) mod n for k up to n / 2: each pair once, on contiguous vectors.
    doubled = [jnp.concatenate([c, c]) for c in coords]

    @partial(jax.checkpoint, prevent_cse=False)
    def ring(k):
        deltas = [c - lax.dynamic_slice(cc, (k,), (n,)) for c, cc in zip(coords, doubled)]
        return energy(deltas, (2 * k < n) | (index < k))

    return jnp.sum(lax.map(ring, jnp.arange(1, n // 2 + 1)))


def ode(params, y0, obs, dt, steps_per_obs, form="array", remat=False):
    a1, b1, a2, b2, d1, d2 = params
    pack = jnp.stack if form == "array" else tuple

    def rhs(y):
        grazing = a1 * y[0] * y[1] / (1.0 + b1 * y[0])
        hunting = a2 * y[1] * y[2] / (1.0 + b2 * y[1])
        return pack([y[0] * (1.0 - y[0]) - grazing, grazing - hunting - d1 * y[1], hunting - d2 * y[2]])

    def ahead(y, h, k):
        return jax.tree.map(lambda a, b: a + h * b, y, k)

    def step(y):
        k1 = rhs(y)
        k2 = rhs(ahead(y, 0.5 * dt, k1))
        k3 = rhs(ahead(y, 0.5 * dt, k2))
        k4 = rhs(ahead(y, dt, k3))
        slope = jax.tree.map(lambda a, b, c, d: a + 2.0 * b + 2.0 * c + d, k1, k2, k3, k4)
        return ahead(y, dt / 6.0, slope)

    def interval(y, _):
        y = repeat(step, y, steps_per_obs, remat)
        return y, jnp.asarray(y)

    path = lax.scan(interval, pack(list(y0)), length=len(obs))[1]
    return 0.5 * jnp.sum((path - obs) ** 2)


def lu_logdet(a):
    index = jnp.arange(len(a))

    def eliminate(lu, k):
        p = jnp.argmax(jnp.where(index >= k, jnp.abs(lu[:, k]), -1.0))
        row = lu[p]
        lu = lu.at[p].set(lu[k])
        factors = jnp.where(index > k, lu[:, k] / row[k], 0.0)
        return lu - jnp.outer(factors, row), jnp.log(jnp.abs(row[k]))

    return jnp.sum(lax.scan(eliminate, a, index)[1])


def lu_logdet_library(a):
    return jnp.linalg.slogdet(a)[1]


def mlp(w1, b1, w2, b2, w3, b3, x, y):
    return jnp.mean((jnp.tanh(jnp.tanh(x @ w1 + b1) @ w2 + b2) @ w3 + b3 - y) ** 2)


def seidel(u0, f, target, lam, nsweeps, remat=False):
    """A scan over the cells of a row, inside a scan over rows, inside one over sweeps."""

    def cell(left, known):
        value = (left + known[0]) / known[1]
        return value, value

    def row(above, known):
        edge, rest, denom = known
        new = lax.scan(cell, edge, (above + rest, denom))[1]
        return new, new

    def sweep(u):
        rest = u[2:, 1:-1] + u[1:-1, 2:] + f[1:-1, 1:-1]
        denom = 4.0 + lam * u[1:-1, 1:-1] ** 2
        return u.at[1:-1, 1:-1].set(lax.scan(row, u[0, 1:-1], (u[1:-1, 0], rest, denom))[1])

    return 0.5 * jnp.sum((repeat(sweep, u0, nsweeps, remat) - target) ** 2)


def seidel_wavefront(u0, f, target, lam, nsweeps):
    """The same updates by anti-diagonals, on a skewed copy of the grid."""
    ny, nx = u0.shape
    i, j = np.indices((ny, nx))

    def skew(a):
        return jnp.zeros((ny + nx - 1, ny), a.dtype).at[i + j, i].set(a)

    inside = skew((i > 0) & (i < ny - 1) & (j > 0) & (j < nx - 1))[1:-1]
    source = skew(f)[1:-1]

    def diagonal(before, known):
        gain, offset = known
        new = gain * (before + jnp.pad(before[:-1], (1, 0))) + offset
        return new, new

    def sweep(s):
        old, after = s[1:-1], s[2:]
        gain = jnp.where(inside, 1.0 / (4.0 + lam * old**2), 0.0)
        rest = after + jnp.pad(after[:, 1:], ((0, 0), (0, 1))) + source
        return s.at[1:-1].set(lax.scan(diagonal, s[0], (gain, jnp.where(inside, gain * rest, old)))[1])

    return 0.5 * jnp.sum((repeat(sweep, skew(u0), nsweeps, True)[i + j, i] - target) ** 2)


def lstm(weight, bias, w_in, w_out, b_out, hidden0, cell0, seq, remat=False):
    """One layer at a time, so that only the recurrence itself is inside the scan."""
    x = seq[:-1] * w_in
    for w, b, h0, c0 in zip(weight, bias, hidden0, cell0):

        def step(state, gates, w=w, b=b):
            h, c = state
            c = gates[0] * c + jax.nn.sigmoid(h * w[1] + b[1]) * jnp.tanh(h * w[3] + b[3])
            h = gates[1] * jnp.tanh(c)
            return (h, c), h

        if remat:
            step = jax.checkpoint(step, prevent_cse=False)
        gates = jax.nn.sigmoid(x * w[0] + b[0]), jax.nn.sigmoid(x * w[2] + b[2])
        x = lax.scan(step, (h0, c0), gates)[1]
    out = x * w_out + b_out
    lognorm = jnp.log(2.0 + jnp.sum(jnp.exp(out), axis=1, keepdims=True))
    return -jnp.mean(seq[1:] * (out - lognorm))


def limited_diffusion(field, coefficient, target, remat=False):
    def smooth(field, coefficient):
        laplacian = 4.0 * field[1:-1, 1:-1] - (field[2:, 1:-1] + field[:-2, 1:-1] + field[1:-1, 2:] + field[1:-1, :-2])
        raw_x, raw_y = jnp.diff(laplacian[:, 1:-1], axis=0), jnp.diff(laplacian[1:-1], axis=1)
        flux_x = jnp.where(raw_x * jnp.diff(field[1:-1, 2:-2], axis=0) > 0, 0.0, raw_x)
        flux_y = jnp.where(raw_y * jnp.diff(field[2:-2, 1:-1], axis=1) > 0, 0.0, raw_y)
        return field[2:-2, 2:-2] - coefficient * (jnp.diff(flux_x, axis=0) + jnp.diff(flux_y, axis=1))

    return jnp.sum(((jax.checkpoint(smooth) if remat else smooth)(field, coefficient) - target) ** 2)


VARIANTS = {
    "rosenbrock": {"slices": rosenbrock},
    "logsumexp": {"builtin": logsumexp},
    "heat2d": {form: partial(heat2d, form=form) for form in ("set", "pad", "mask")},
    "shallow_water": {"scan": shallow_water, "remat": partial(shallow_water, remat=True)},
    "gmm": {"batched": gmm, "gemm": partial(gmm, form="gemm")},
    "lennard_jones": {"dense": lennard_jones, "ring": partial(lennard_jones, form="ring")},
    "ode": {
        "array": ode,
        "array-remat": partial(ode, remat=True),
        "scalars-remat": partial(ode, form="scalars", remat=True),
    },
    "lu_logdet": {"scan": lu_logdet, "library": lu_logdet_library},
    "mlp": {"matmul": mlp},
    "seidel": {"nested": seidel, "nested-remat": partial(seidel, remat=True), "wavefront": seidel_wavefront},
    "lstm": {"scan": lstm, "remat": partial(lstm, remat=True)},
    "limited_diffusion": {"slices": limited_diffusion, "remat": partial(limited_diffusion, remat=True)},
}


def gradient(function, inputs, wrt):
    """Return a callable giving (value, gradients). Python scalars are compile-time constants."""
    arrays = {k: jnp.asarray(v) for k, v in inputs.items() if isinstance(v, np.ndarray)}
    scalars = {k: v for k, v in inputs.items() if k not in arrays}
    active = tuple(arrays.pop(k) for k in wrt)

    def loss(active, arrays):
        return function(**dict(zip(wrt, active)), **arrays, **scalars)

    compiled = jax.jit(jax.value_and_grad(loss)).lower(active, arrays).compile()

    def run():
        return jax.block_until_ready(compiled(active, arrays))

    memory = compiled.memory_analysis()
    run.megabytes = (memory.temp_size_in_bytes + memory.output_size_in_bytes) / 2**20
    return run
