"""Writing to a Value: through `.data`, in place, by item and through views."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_nn as tn
from tinygrad_nn import Value, nn


def test_a_value_copies_the_array_that_it_is_given():
    array = np.ones(2)
    x = Value(array)
    array[0], x.data[1] = 5, 7
    assert (x.tolist(), array.tolist()) == ([1, 7], [5, 1])


def test_lent_data_stays_connected_but_no_graph_sees_later_writes(run):
    x = Value([1.0, 2.0])
    tail = x.data[1:]

    @run
    def results():
        first = (x * x).sum()
        tail[0] = 5
        second = (x * x).sum()
        tail[0] = 7
        (first + second).backward()
        return first, second

    assert [result.item() for result in results] == [5, 26]
    assert (x.tolist(), x.grad.tolist()) == ([1, 7], [4, 14])


def test_a_write_to_an_intermediates_data_keeps_its_graph(run):
    x = Value([1.0, 2.0])

    @run
    def _():
        h = x * 3
        h.data[0] = 10
        (h * h).sum().backward()

    assert x.grad.tolist() == [60, 36]


@pytest.mark.parametrize("start", [3.0, [3.0, 6.0]])
@pytest.mark.parametrize("kind", [Value, nn.Parameter])
def test_descent_by_hand(start, kind, run):
    p = kind(start)

    @run
    def _():
        for _ in range(2):
            (p * p).sum().backward()
            p.data -= 0.25 * p.grad
            p.grad = 0

    assert_array_equal(p.data, np.divide(start, 4))
    assert not np.any(p.grad)


def test_assigning_data_keeps_the_dtype_checks_the_shape_and_copies():
    x, new = Value(np.ones(2, np.float32)), np.array([3.0, 4.0])
    x.data = new
    new[0] = 0
    with pytest.raises(ValueError, match=r"\(3,\).*\(2,\)"):
        x.data = np.ones(3)
    with pytest.raises(ValueError, match=r"\(3,\).*\(2,\)"):
        x.grad = np.ones(3)
    assert (x.tolist(), x.dtype) == ([3, 4], np.float32)


@pytest.mark.parametrize("make", [lambda: nn.Parameter(2.0), lambda: nn.Parameter([2.0]), lambda: Value([2.0])])
def test_a_leaf_is_updated_in_place_under_no_grad_and_refuses_outside(make, run):
    p = make()

    def update(p=p):
        p -= 0.5

    with pytest.raises(RuntimeError, match="no_grad"):
        run(update)
    run(tn.no_grad(update))
    run(lambda: (p * p).sum().backward())
    assert (p.item(), np.sum(p.grad)) == (1.5, 3)


def test_a_scalar_rebinds_as_a_float_does(run):
    x = Value(2.0)

    @run
    def y():
        y = x
        y += 1
        y *= y
        return y

    y.backward()
    assert (x.data, y.data, x.grad) == (2, 9, 6)


def test_the_caller_sees_what_a_helper_adds_to_an_array(run):
    x = Value([1.0, 2.0])

    def add(total):
        total += x * x

    @run
    def total():
        total = np.zeros_like(x)
        add(total), add(total)
        return total

    total.sum().backward()
    assert (total.tolist(), x.grad.tolist()) == ([2, 8], [4, 8])


def test_in_place_keeps_the_shape_and_never_rounds(run):
    x, counts = Value([1.0, 2.0]) * 1, Value([1, 2], requires_grad=False)
    with pytest.raises(ValueError):
        run(lambda: x.__iadd__(np.ones((2, 2))))
    with pytest.raises(TypeError, match="round"):
        run(lambda: counts.__imul__(0.5))
    assert x.tolist() == counts.tolist() == [1, 2]


def test_of_two_writes_to_one_place_the_last_gets_the_gradient(run):
    v = Value([1.0, 2.0])

    @run
    def _():
        z = np.zeros_like(v)
        z[[0, 0]] = v
        z.sum().backward()

    assert v.grad.tolist() == [0, 1]


def test_a_recurrence_by_item_assignment(run):
    a = Value(2.0)

    @run
    def _():
        y = np.ones_like(a, shape=5)
        for i in range(4):
            y[i + 1] = y[i] * a
        y.sum().backward()

    assert a.grad == 1 + 4 + 12 + 32


def test_a_write_through_a_view_of_a_leaf_is_a_write_to_the_leaf(run):
    p = nn.Parameter(np.zeros((2, 2)))
    with pytest.raises(RuntimeError, match="no_grad"):
        run(lambda: p[0].__setitem__(1, 5))
    run(tn.no_grad(lambda: p.T[0].__setitem__(1, 5)))
    assert p.tolist() == [[0, 0], [5, 0]]


def test_a_write_to_a_views_data_reaches_the_base_or_raises():
    leaf, made = Value(np.zeros((2, 2))), Value(np.zeros((2, 2))) * 1
    made[1].data[0] = 3
    leaf[1].data = [3.0, 0.0]
    with pytest.raises(ValueError, match="read-only"):
        leaf[0].data[0] = 1
    assert leaf.tolist() == made.tolist() == [[0, 0], [3, 0]]


def test_a_broadcast_is_read_only():
    with pytest.raises(ValueError, match="read-only"):
        np.broadcast_to(Value([1.0]) * 1, (2, 1))[0] = 2


VIEWS = [
    lambda a: a[::-1],
    lambda a: a[1:],
    lambda a: a.T,
    lambda a: a[-1],
    lambda a: a[..., ::2],
    lambda a: a[None][0],
]
VIEWS += [lambda a: a.copy(), lambda a: a[[0, -1]].copy(), lambda a: a[0]]
INDICES = [0, -1, 1, slice(None), slice(1, None), ..., [0, -1], (..., 0)]


def random_writes(seed, x):
    """Take views and write to them at random. The same lines run on an ndarray and on a Value."""
    random, arrays, reads = np.random.default_rng(seed), [x * 1], []
    arrays.append(arrays[0].reshape(-1))

    def pick(options):
        return options[random.integers(len(options))]

    for _ in range(14):
        target, source, index, action = pick(arrays), pick(arrays), pick(INDICES), random.integers(6)
        if action == 0 and (view := pick(VIEWS)(target)).ndim and min(view.shape) > 1:
            arrays.append(view)
        elif action == 1:
            target[index] = np.sin(source[(0,) * source.ndim])
        elif action == 2:
            target[index] += np.cos(source.sum())
        elif action == 3:
            target[0], target[1] = target[1] * 0.5, target[0]
        elif action == 4:
            target *= np.cos(target)
        else:
            reads.append(source[index] if source.ndim > 1 else source[index] * 1)  # a scalar Value is no view
    return np.concatenate([np.reshape(array, -1) for array in arrays + reads])


@pytest.mark.parametrize("shape", [(3, 4), (17, 16)])  # rows of a large array are written in another way
@pytest.mark.parametrize("mode", ["eager", "jit"])
def test_random_writes_through_views_give_numpys_numbers_and_their_gradient(mode, shape):
    write = tn.jit(random_writes) if mode == "jit" else random_writes
    for seed in range(150):
        data, direction = np.random.default_rng(seed).normal(size=(2, *shape))
        x = Value(data)
        result = write(seed, x)
        assert_allclose(result.data, random_writes(seed, data), atol=1e-9, err_msg=f"seed {seed}")
        (result * result).sum().backward()
        exact = (random_writes(seed, data + 1e-30j * direction) ** 2).sum().imag / 1e-30  # the complex-step slope
        assert (x.grad * direction).sum() == pytest.approx(exact), f"seed {seed}"


def _through_assignment(view, new):
    view[...] = new


def _through_addition(view, new):
    view += new


ELEMENT_VIEWS = [lambda a: a[..., 1], lambda a: a[-2, ...], lambda a: a[1:2].squeeze(), lambda a: a[1:2].reshape(())]


@pytest.mark.parametrize("write", [_through_assignment, _through_addition])
@pytest.mark.parametrize("pick", [*ELEMENT_VIEWS, lambda a: a.reshape(3, 1)[1, ..., 0]])
def test_a_write_through_a_view_of_one_element_reaches_its_array(pick, write, run):
    def function(x):
        a = x * 2
        write(view := pick(a), x[0] ** 2)
        a *= 3
        return a * view

    x, point = Value([1.0, 2.0, 4.0]), np.array([1.0, 2.0, 4.0])
    result = run(lambda: function(x))
    assert result.data.tolist() == function(point).tolist()
    assert tn.jit(function, trace_once=True)(point).tolist() == function(point).tolist()
    tn.gradcheck(function, point)


@pytest.mark.parametrize("pick", ELEMENT_VIEWS)
def test_a_view_of_one_element_is_a_scalar_like_any_other(pick, run):
    x = Value([1.0, 2.0, 4.0])
    view = run(lambda: pick(x * 3))
    view.backward()
    assert (view.data, view.grad, x.grad.tolist()) == (6.0, 1.0, [0, 3, 0])
    assert type(view.data) is float
    with pytest.raises(RuntimeError, match="leaf"):
        _through_assignment(pick(x), 0)
