"""`to_torch`, against PyTorch's own derivatives. `make test-torch` installs PyTorch and runs these."""

import copy
import pickle

import numpy as np
import pytest
from checks import BACKEND, normal

from adjoin import AdjoinError, differentiate, to_torch
from adjoin.runtime.tape import Tape

torch = pytest.importorskip("torch")
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint


def tensor(*shape, **options):
    return torch.tensor(normal(*shape), requires_grad=True, **options)


def relax(u, k, steps=3):
    for _ in range(steps):
        u[1:-1] += k * np.sin(u[2:] - u[:-2])
    return u, np.sum(u * u), steps


def test_gradcheck_on_a_function_that_writes_to_its_argument():
    u, bridged = tensor(5), to_torch(relax, backend=BACKEND)
    assert torch.autograd.gradcheck(lambda u, k: bridged(u, k, steps=torch.tensor(2))[:2], (u, tensor()))
    with torch.no_grad():
        assert bridged(u, 0.1)[1].item() == pytest.approx(relax(normal(5), 0.1)[1])
    assert u.tolist() == normal(5).tolist()


def test_the_parameters_of_a_module():
    layer, x = torch.nn.Linear(3, 2), torch.tensor(normal(4, 3), dtype=torch.float32)
    loss = to_torch(lambda x, p: np.sum(np.tanh(x @ p["weight"].T + p["bias"]) ** 2), backend=BACKEND)
    found = loss(x, dict(layer.named_parameters()))
    expected = torch.sum(torch.tanh(layer(x)) ** 2)
    gradients = (torch.autograd.grad(3 * value, list(layer.parameters())) for value in (found, expected))
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*gradients)


def test_complex_tensors():
    z = torch.tensor(normal(3) + 1j * normal(3, seed=1), requires_grad=True)
    assert torch.autograd.gradcheck(to_torch(lambda z: z * np.exp(np.conj(z)), backend=BACKEND), (z,))


def test_aux_has_no_gradient_and_a_draw_is_made_once():
    @differentiate(aux=True, backend=BACKEND)
    def f(x):
        noise = np.random.normal(size=3)
        return x @ noise, {"noise": noise, "label": "drawn"}

    value, aux = to_torch(f)(x := tensor(3))
    value.backward()
    assert x.grad.tolist() == aux["noise"].tolist() and not aux["noise"].requires_grad and aux["label"] == "drawn"


def test_second_derivatives():
    f, x = differentiate(lambda x: np.sum(x**3), backend=BACKEND), tensor(3)
    with pytest.raises(AdjoinError, match="create_graph"):
        torch.autograd.grad(to_torch(f)(x), x, create_graph=True)
    torch.testing.assert_close(torch.autograd.functional.jacobian(to_torch(f.grad), x), torch.diag(6 * x.detach()))


def cube(x):
    return np.sum(x**3)


@to_torch
def decorated_cube(x):
    return np.sum(x**3)


def test_backward_frees_the_tape_unless_the_graph_is_retained(monkeypatch):
    closed, close = [], Tape.close
    monkeypatch.setattr(Tape, "close", lambda tape: closed.append(close(tape)))
    loss = to_torch(relax, backend=BACKEND)(u := tensor(5), 0.1)[1]
    closed.clear()
    (first,) = torch.autograd.grad(loss, u, retain_graph=True)
    assert not closed
    loss.backward()
    assert closed and u.grad.tolist() == first.tolist()
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_inside_a_checkpoint():
    bridged, x = to_torch(cube, backend=BACKEND), tensor(3)
    checkpoint(lambda x: bridged(x.exp()).log(), x, use_reentrant=False).backward()
    torch.testing.assert_close(x.grad, 3 * torch.softmax(3 * x.detach(), 0))


def test_torch_compile_goes_around_a_bridge():
    bridged, x = to_torch(cube, backend=BACKEND), tensor(3)
    torch.compile(lambda x: (bridged(2 * x) + 1).backward(), backend="aot_eager")(x)
    torch.compile(bridged, backend="eager")(x).backward()
    torch.testing.assert_close(x.grad, 27 * x.detach() ** 2)


def test_a_bridge_is_pickled_copied_and_bound_as_a_function_is():
    pickle.loads(pickle.dumps(to_torch(cube, backend=BACKEND)))(x := tensor(3)).backward()
    torch.testing.assert_close(x.grad, 3 * x.detach() ** 2)
    assert pickle.loads(pickle.dumps(decorated_cube)) is copy.deepcopy(decorated_cube) is decorated_cube

    class Model:
        scaled = to_torch(lambda self, x: self.scale * x)
        scale = 2.0

    assert Model().scaled(torch.ones(())) == 2


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_under_autocast_a_bridge_computes_in_float32(dtype):
    layer = torch.nn.Linear(3, 2)
    with torch.autocast("cpu", getattr(torch, dtype)):
        found = to_torch(cube, backend=BACKEND)(layer(torch.ones(3)))
        expected = torch.sum(layer(torch.ones(3)).float() ** 3)
    torch.testing.assert_close(found, expected)
    gradients = (torch.autograd.grad(value, layer.weight, retain_graph=True) for value in (found, expected))
    torch.testing.assert_close(*gradients, rtol=0.01, atol=0)
