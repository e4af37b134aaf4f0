"""The op table's property tests, on every function of `tinygrad_nn.scipy`."""

import pickle
from importlib import import_module

import numpy as np
import pytest

import tinygrad_nn as tn
from tests.ops import test_samples as properties
from tests.ops.degenerate import POINTS, faults
from tests.ops.samples import Sample, arguments, as_values, as_vector
from tests.scipy.samples import FUNCTIONS, SOLVERS

every_function = pytest.mark.parametrize("sample", FUNCTIONS, ids=str)
every_sample = pytest.mark.parametrize("sample", FUNCTIONS + SOLVERS, ids=str)
COMPLEX = ("la.expm", "la.sqrtm", "la.solve_", "la.lu_", "la.block", "la.solve(", "sg.", "@ d", "spsolve", "sp.jv")
# At 1e70 or 1e-70, the slopes of these turn on differences that rounding hides, or underflow.
LOST_IN_ROUNDING = ("logsumexp", "softmax", "polygamma", "lognorm", "st.t.logpdf", "k0e")


def test_every_op_has_a_sample():
    modules = [import_module(f"tinygrad_nn.scipy._ops.{name}") for name in ("special", "stats", "linalg", "signal")]
    declared = {op for module in modules for op in vars(module).values() if isinstance(op, tn.Op)}
    in_rules_only = {"expm_frechet", "inverse_mills_ratio"}
    assert {op.name for op in declared - {op for sample in FUNCTIONS for op in sample.ops}} == in_rules_only


@every_function
def test_value_and_two_derivatives_are_right_and_inputs_are_unchanged(sample):
    properties.test_value_and_two_derivatives_are_right_and_inputs_are_unchanged.hypothesis.inner_test(
        sample, arguments()
    )


@pytest.mark.parametrize("sample", SOLVERS, ids=str)
def test_a_solvers_value_and_two_derivatives_are_right_in_both_modes(sample):
    inputs = sample.inputs()
    values, expected = sample.flat(*as_values(inputs)), as_vector(map(np.asarray, sample(*inputs)))
    np.testing.assert_allclose(values.data, expected, rtol=1e-12)
    line = properties.along_a_random_line(sample, as_values(inputs), values.size)
    behind, here, ahead = [line(t).item() for t in (0.99, 1.0, 1.01)]
    slope, bend = tn.jvp(tn.grad(line), (1.0,), (1.0,))
    assert slope.item() == pytest.approx((ahead - behind) / 0.02, rel=1e-5)
    assert bend.item() == pytest.approx((ahead - 2 * here + behind) / 1e-4, rel=1e-3, abs=1e-6)
    assert tn.jvp(line, (1.0,), (1.0,))[1].item() == pytest.approx(slope.item(), rel=1e-7)


@every_function
def test_jit_and_forward_mode_agree_with_the_backward_pass(sample):
    properties.test_jit_and_forward_mode_agree_with_the_backward_pass(sample)


@pytest.mark.parametrize("sample", SOLVERS, ids=str)
@pytest.mark.parametrize("trace_once", [False, True])
def test_a_compiled_solver_follows_its_arguments(sample, trace_once):
    gradient = tn.grad(lambda inputs: np.sin(sample.flat(*inputs)).sum())
    compiled = tn.jit(gradient, trace_once=trace_once)
    for inputs in (sample.inputs(), sample.inputs(arguments(1))):
        properties.assert_same(compiled(inputs), gradient(inputs), 1e-8)


@every_sample
def test_vmap_gives_the_values_and_gradients_of_a_loop(sample):
    both = tn.value_and_grad(lambda inputs: np.sin(sample.flat(*inputs)).sum())
    examples = [sample.inputs(), sample.inputs(arguments(1))]
    totals, gradients = tn.vmap(both)([np.stack(pair) for pair in zip(*examples, strict=True)])
    for i, (total, gradient) in enumerate(map(both, examples)):
        properties.assert_same([totals[i], *[batch[i] for batch in gradients]], [total, *gradient], 1e-8)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("sample", FUNCTIONS + SOLVERS[:6], ids=str)
def test_derivatives_at_degenerate_inputs_are_right_or_loud(sample):
    def refusing_alike(*inputs):  # where NumPy raises ValueError, a solver that does not converge raises RuntimeError
        try:
            return sample.function(*inputs)
        except RuntimeError as error:
            raise ValueError from error
        except TypeError as error:
            if "unsupported format string" in str(error):  # SciPy 1.13 fails to word multigammaln's ValueError
                raise ValueError from error
            raise

    guarded = Sample(sample.source)
    guarded.function = refusing_alike
    is_lost = any(word in sample.source for word in LOST_IN_ROUNDING)
    points = [name for name, (_, size) in POINTS.items() if size == 1 or not is_lost]
    assert [fault for i, name in enumerate(points) for fault in faults(guarded, name, is_forward=i % 2)] == []


@pytest.mark.parametrize("sample", [x for x in FUNCTIONS if any(word in x.source for word in COMPLEX)], ids=str)
def test_complex_values_and_two_derivatives_are_right_in_both_modes(sample):
    properties.test_complex_values_and_two_derivatives_are_right_in_both_modes(sample)


@every_function
def test_float32_stays_float32(sample):
    results = sample(*as_values([x.astype(np.float32) for x in sample.inputs()]))
    for result, wanted in zip(results, sample(*sample.inputs()), strict=True):
        assert result.dtype in (np.float32, np.complex64) or result.dtype.kind == "i"
        np.testing.assert_allclose(result.data, wanted, rtol=5e-4, atol=5e-5)


@every_function
def test_any_one_argument_may_be_the_only_value(sample):
    properties.test_any_one_argument_may_be_the_only_value(sample)


@every_function
def test_each_op_infers_its_shape_and_a_graph_survives_pickle(sample):
    for op, arrays, params in properties.applications(sample, *as_values(sample.inputs())):
        if op.__module__.startswith("tinygrad_nn.scipy"):
            result = np.asarray(op.kernel(*arrays, **params))
            assert op.infer(arrays, params) == (result.shape, result.dtype), op
            assert pickle.loads(pickle.dumps(op)) is op
