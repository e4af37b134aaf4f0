"""What must hold for every op and every NumPy function, tried on each sample of the table."""

import warnings
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings

import tinygrad_nn as tn
from tests.ops.degenerate import assert_right_or_loud
from tests.ops.samples import SAMPLES, applications, as_values, as_vector, points
from tinygrad_nn import Value, ops
from tinygrad_nn.engine import Pending
from tinygrad_nn.ops.numpy_api import dispatch
from tinygrad_nn.ops.op import name_of

every_sample = pytest.mark.parametrize("sample", SAMPLES, ids=str)
few_examples = settings(max_examples=max(5, settings().max_examples // 25))


def plain(result):
    return np.asarray(result.detach()) if isinstance(result, Value) else np.asarray(result)


def assert_same(results, expected, tolerance=1e-11):
    assert len(results) == len(expected)
    for result, wanted in zip(map(plain, results), map(np.asarray, expected), strict=True):
        if wanted.dtype.kind in "fc":
            np.testing.assert_allclose(result, wanted, rtol=tolerance, atol=tolerance, strict=True)
        else:
            np.testing.assert_array_equal(result, wanted, strict=True)


def along_a_random_line(sample, inputs, size):
    """The sample as a function from one number to one. Any wrong partial derivative shows in it, at little cost."""
    rng = np.random.default_rng(0)
    directions, weights = [0.1 * rng.normal(size=x.shape) for x in inputs], rng.normal(size=size)

    def function(t):
        moved = [x + (t - 1) * d if x.dtype.kind in "fc" else x for x, d in zip(inputs, directions, strict=True)]
        return sample.flat(*moved) @ weights

    return function


def test_every_op_has_a_sample():
    covered = {op.name for sample in SAMPLES for op in sample.ops}
    assert set(ops.TABLE) - covered == set(), "add a line for each of these to tests/ops/samples.py"


def test_every_numpy_function_has_a_sample():
    with mock.patch.object(dispatch, "call", wraps=dispatch.call) as call:
        for sample in SAMPLES:
            sample(*as_values(sample.inputs()))
    covered = {name_of(arguments.args[0]) for arguments in call.call_args_list}
    assert set(map(name_of, ops.BUILT_IN)) - covered == set(), "add a line for each of these to tests/ops/samples.py"


@every_sample
@few_examples
@given(points())
def test_value_and_two_derivatives_are_right_and_inputs_are_unchanged(sample, point):
    inputs = sample.inputs(point)
    values = as_values(inputs)
    assert_same(sample(*values), sample(*sample.inputs(point)))
    if (result := sample.flat(*values)) is not None:
        result.sum().backward()
        assert not tn.gradcheck(along_a_random_line(sample, inputs, result.size), 1.0, order=2).kinks
    assert_same(values, sample.inputs(point), tolerance=0)
    assert_same(inputs, sample.inputs(point), tolerance=0)


@every_sample
def test_jit_and_forward_mode_agree_with_the_backward_pass(sample):
    inputs = sample.inputs()
    eager, compiled = as_values(inputs), as_values(inputs)

    def run(*values):
        if (result := sample.flat(*values)) is not None:
            np.sin(result).sum().backward()
        return sample(*values)

    assert_same(tn.jit(run)(*compiled), list(map(plain, run(*eager))))
    assert_same([x.grad for x in compiled], [x.grad for x in eager])
    if (result := sample.flat(*eager)) is not None:
        line = along_a_random_line(sample, inputs, result.size)
        assert_same([tn.jvp(line, (1.0,), (1.0,))[1]], [tn.grad(line)(1.0)])


@every_sample
def test_derivatives_at_degenerate_inputs_are_right_or_loud(sample):
    if sample.flat(*as_values(sample.inputs())) is not None:
        assert_right_or_loud(sample)


def complex_inputs(sample):
    rng = np.random.default_rng(1)
    return [np.asarray(x + 0.2j * rng.normal(size=x.shape)) if x.dtype.kind == "f" else x for x in sample.inputs()]


def numpy_takes_complex_numbers(sample):
    try:
        with warnings.catch_warnings(action="error"):
            sample(*complex_inputs(sample))
    except (TypeError, ValueError, Warning):
        return False
    return "ops." not in sample.source and "gamma(" not in sample.source  # SciPy has no complex polygamma


def in_todays_dtypes(sample, results):
    """NumPy 2.0 gives a condition number a complex dtype, and SciPy 1.13 gives a matrix's root extended precision."""
    if any(isinstance(result, Value) for result in results):
        return results
    if "la.cond(" in sample.source:
        return [*results[:-1], results[-1].real]
    return [results[0].astype(np.complex128)] if sample.source == "la.sqrtm(Q)" else results


@pytest.mark.parametrize("sample", list(filter(numpy_takes_complex_numbers, SAMPLES)), ids=str)
def test_complex_values_and_two_derivatives_are_right_in_both_modes(sample):
    inputs = complex_inputs(sample)
    assert_same(sample(*as_values(inputs)), in_todays_dtypes(sample, sample(*inputs)))
    if (result := sample.flat(*as_values(inputs))) is None:
        return
    rng = np.random.default_rng(0)
    directions = [0.1 * (rng.normal(size=x.shape) + 1j * rng.normal(size=x.shape)) for x in inputs]
    weights = rng.normal(size=result.size)

    def line(t):
        moved = [x + t * d if x.dtype.kind == "c" else x for x, d in zip(inputs, directions, strict=True)]
        return np.sin(as_vector(in_todays_dtypes(sample, sample(*moved)))) @ weights

    behind, here, ahead = map(line, (-1e-4, 0, 1e-4))
    slope, bend = tn.jvp(tn.grad(line), (0.0,), (1.0,))
    np.testing.assert_allclose(slope, (ahead - behind) / 2e-4, rtol=1e-3, atol=1e-7)
    np.testing.assert_allclose(bend, (ahead - 2 * here + behind) / 1e-8, rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose([tn.jvp(line, (0.0,), (1.0,))[1], tn.jit(tn.grad(line))(0.0)], slope, atol=1e-10)


@every_sample
def test_float32_stays_float32(sample):
    inputs = [x.astype(np.float32) if x.dtype.kind in "fc" else x for x in sample.inputs()]
    results, expected = sample(*as_values(inputs)), sample(*inputs)
    widens = any(
        name in sample.source
        for name in ("float64", "float_power", "[-1, 0, 1]", "[0.1, 0.9", "sort_complex", "arange", "histogram")
    )
    for result, wanted in zip(results, expected, strict=True):
        if isinstance(result, Value) and result.dtype.kind in "fc":
            assert np.finfo(result.dtype).bits == 32 or (widens and wanted.dtype == result.dtype)
            np.testing.assert_allclose(plain(result), wanted, rtol=2e-4, atol=2e-5)


@every_sample
def test_any_one_argument_may_be_the_only_value(sample):
    inputs = sample.inputs()
    expected = sample(*inputs)
    for position, array in enumerate(inputs):
        if array.dtype.kind in "fc" and not any(write in sample.source for write in ("written", "assigned")):
            assert_same(sample(*inputs[:position], Value(array), *inputs[position + 1 :]), expected)


@every_sample
def test_a_result_follows_a_later_write_to_its_argument_only_if_numpys_does(sample):
    arrays = [np.array(x) for x in sample.inputs()]
    values = [value.copy() for value in as_values(arrays)]
    results, expected = sample(*values), sample(*arrays)
    if "ops." in sample.source:  # a kernel may share its operand's memory, as no node's array is ever written to
        expected = [np.copy(result) for result in expected]
    for target in (*arrays, *values):
        if target.ndim and target.dtype.kind in "fc":
            target[...] = 7
    assert_same(results, expected)


@every_sample
def test_each_op_infers_its_shape_and_batches_as_a_loop_would(sample):
    for op, arrays, params in applications(sample, *as_values(sample.inputs())):
        if op.family == "composite" or op is ops.result:
            continue
        with np.errstate(all="ignore"):
            specs = [(result.shape, result.dtype) for result in each(op, op.kernel(*arrays, **params))]
            inferred = op.infer([Pending(x.shape, x.dtype) for x in arrays], params)
            assert (inferred if op.has_several else [inferred]) == specs, op
            for varied in range(len(arrays)) if len(arrays) < 4 else [0]:
                assert_batches_as_a_loop(op, arrays, params, {varied})
            assert_batches_as_a_loop(op, arrays, params, set(range(len(arrays))))


def each(op, results):
    return list(map(np.asarray, results if op.has_several else [results]))


def assert_batches_as_a_loop(op, arrays, params, varied):
    def other(x):
        return x * x.dtype.type(0.75) if x.dtype.kind in "fc" else np.flip(x)

    examples = [arrays, [other(x) if i in varied else x for i, x in enumerate(arrays)]]
    stacks = [np.stack(pair if i in varied else pair[:1]) for i, pair in enumerate(zip(*examples, strict=True))]
    batched = op.batch(stacks, params)
    if batched is None:
        assert op is ops.searchsorted, f"{op} has no batch rule"
    else:
        looped = zip(*[each(op, op.kernel(*example, **params)) for example in examples], strict=True)
        for result, parts in zip(each(op, batched), looped, strict=True):
            assert_same([np.broadcast_to(result, np.shape(parts))], [np.stack(parts)])
