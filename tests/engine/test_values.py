"""Making a Value, its dtype, and the ways out of the graph."""

import math
import threading
from fractions import Fraction

import numpy as np
import pytest

import tinygrad_nn as tn
from tinygrad_nn import Value, nn


@pytest.mark.parametrize("data", ["1", None, [1, None], {"a": 1}, np.datetime64("2020")])
def test_what_is_no_number_is_refused(data):
    with pytest.raises(TypeError, match="holds numbers"):
        Value(data)


def test_ragged_lists_are_refused():
    with pytest.raises(ValueError, match="differ in length"):
        Value([[1, 2], [3]])


@pytest.mark.parametrize("data", [2, [1, 2], True, np.arange(2, dtype=np.uint8), 10**30, Fraction(1, 2), range(2)])
def test_whole_numbers_become_float64(data):
    assert Value(data).dtype == np.float64
    assert np.array_equal(Value(data).data, np.array(data, float))


def test_whole_numbers_stay_whole_without_a_gradient():
    labels = Value(np.array([1, 2], np.int32), requires_grad=False)
    assert labels.dtype == np.int32
    with pytest.raises(TypeError, match="float dtype"):
        labels.requires_grad = True
    with pytest.raises(TypeError, match="requires_grad=False"):
        Value([1, 2], dtype=int)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_scalars_data_and_gradient_are_python_floats(dtype, run):
    x = Value(dtype(3))
    y = run(lambda: x * x)
    run(y.backward)
    assert {type(number) for number in (x.data, x.grad, y.data, y.grad, y.item())} == {float}
    assert y.dtype == dtype


@pytest.mark.parametrize("shape", [(), (2,)])
def test_python_numbers_never_widen_float32(shape, run):
    x = Value(np.ones(shape, np.float32))
    y = run(lambda: np.maximum(2 ** (1 - x * 0.1) / 3, 0.1) ** 1.5 + np.where(x > 0, x, 0.5) + 1 / x + True)
    run(lambda: y.sum().backward())
    assert y.dtype == np.float32 and (not shape or x.grad.dtype == np.float32)
    assert run(lambda: x * np.float64(2)).dtype == np.float64


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_scalar_follows_ieee(run):
    results = run(
        lambda: [Value(-8.0) ** (1 / 3), Value(1.0) / 0, 1 / Value(-0.0), Value(0.0).log(), Value(1e308) * 10]
    )
    np.testing.assert_array_equal([result.data for result in results], [np.nan, np.inf, -np.inf, -np.inf, np.inf])


@pytest.mark.parametrize("gather", [Value, np.stack, sum, lambda values: Value([values, [1.0, 2.0]])])
def test_a_list_of_values_keeps_the_graph(gather, run):
    a, b = Value(2.0), Value(3.0)
    run(lambda: gather([a * a, b]).sum().backward())
    assert (a.grad, b.grad) == (4, 1)


@pytest.mark.parametrize("cut", [float, np.asarray, math.exp, lambda v: np.array([v, v])])
def test_the_graph_is_never_cut_silently(cut, run):
    with pytest.raises((TypeError, ValueError), match=r"\.item\(\)"):
        run(lambda: cut(Value(1.0) * 2))


def test_an_unsupported_numpy_function_names_the_way_out(run):
    with pytest.raises(TypeError, match=r"(?s)i0.*\.data"):
        run(lambda: np.i0(Value([1.0, 2.0])))


def test_a_value_with_no_gradient_to_lose_converts(run):
    x = Value(2.0)
    assert run(lambda: float(x.detach() * 2)) == run(tn.no_grad(lambda: float(x) * 2)) == 4


def test_printing_and_formatting_work(run):
    x = Value(2.0, label="x")
    assert run(lambda: f"{x * 1.2345:.2f} {x}") == "2.47 Value(data=2.0, grad=0.0, label='x')"


def test_comparisons_give_booleans_without_a_gradient_and_hashing_is_by_identity(run):
    a, b = Value([1.0, 2.0]), Value([1.0, 3.0])
    results = run(lambda: [a == b, a != b, a < b, a >= 2])
    assert [r.tolist() for r in results] == [[True, False], [False, True], [False, True], [False, True]]
    assert all(r.dtype == bool and not r.requires_grad for r in results)
    assert len({a, a, Value([1.0, 2.0])}) == 2


def test_a_node_shows_how_its_value_was_made(run):
    a, b = Value(2.0, label="a"), Value(3.0, label="b")
    y = run(lambda: (a * b).tanh())
    (product,) = y.node.inputs
    assert (y.node.op.name, product.op.name, product.data) == ("tanh", "multiply", 6)
    assert [(node.label, node.op) for node in product.inputs] == [("a", None), ("b", None)]


def test_a_frozen_leaf_gets_nothing_and_can_be_thawed(run):
    a, b = Value(2.0, label="a"), Value(3.0)
    for a.requires_grad, expected in [(False, 0), (True, 3)]:
        run(lambda: (a * b).backward())
        assert (a.label, a.grad) == ("a", expected)


def test_modules_default_to_float32_and_cast_their_inputs(run):
    assert run(lambda: nn.Layer(2, 1)(np.ones((1, 2)))).dtype == np.float32
    assert run(lambda: nn.Layer(2, 1, dtype=np.float64)(np.ones((1, 2), np.uint8))).dtype == np.float64


def is_recording():
    return (Value(1.0) * 2).requires_grad


def test_no_grad_nests_decorates_and_survives_an_exception(run):
    @run
    def seen():
        seen, same = [], tn.no_grad()
        with same:
            with same:
                seen.append(is_recording())
            seen.append(is_recording())
        with pytest.raises(KeyError), tn.no_grad():
            raise KeyError
        return [*seen, is_recording(), tn.no_grad(is_recording)(), tn.no_grad()(is_recording)(), is_recording()]

    assert seen == [False, False, True, False, False, True]


def test_no_grad_is_for_one_thread():
    seen = []
    with tn.no_grad():
        other = threading.Thread(target=lambda: seen.append(is_recording()))
        other.start(), other.join()
        assert (seen, is_recording()) == ([True], False)
