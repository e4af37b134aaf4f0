"""Indexing, item assignment and einsum against NumPy, over random subscripts."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies
from numpy.testing import assert_allclose, assert_array_equal

from tinygrad_nn import Value

many_examples = settings(max_examples=max(200, settings().max_examples))
shapes = numpy_strategies.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3)


def numbered(shape):
    return np.arange(float(np.prod(shape))).reshape(shape)


@st.composite
def mixed_indices(draw, shape):
    """Whole numbers, slices, None, `...`, masks, lists and arrays in any order. Some don't fit the shape."""
    items = []
    for axis, length in enumerate(shape):
        whole = st.integers(-length, max(length - 1, 0))
        arrays = numpy_strategies.arrays(np.intp, st.sampled_from([(2,), (2, 1), (1,), (), (0,)]), elements=whole)
        masks = numpy_strategies.arrays(bool, st.sampled_from([(length,), shape[axis : axis + 2]]))
        items.append(draw(arrays | st.slices(length) | whole | masks | st.lists(whole, min_size=2, max_size=2)))
    items = items[: draw(st.integers(0, len(items)))] if draw(st.booleans()) else items
    for extra in draw(st.lists(st.sampled_from([None, ..., True, np.False_]), max_size=2)):
        items.insert(draw(st.integers(0, len(items))), extra)
    return tuple(items)


@st.composite
def shapes_and_indices(draw):
    shape = draw(shapes)
    kinds = [mixed_indices(shape)] * 2 + [numpy_strategies.basic_indices(shape, allow_newaxis=True)]
    if shape and all(shape):
        kinds.append(numpy_strategies.integer_array_indices(shape))
    return shape, draw(draw(st.sampled_from(kinds)))


@many_examples
@given(shapes_and_indices())
@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_reading_picks_what_numpy_picks_and_each_pick_gets_its_gradient(case):
    shape, index = case
    array, x = numbered(shape), Value(numbered(shape))
    try:
        expected = array[index]
    except (IndexError, DeprecationWarning) as error:  # NumPy 2.0 only warns of a bad index if the result is empty
        with pytest.raises((IndexError, type(error))):
            x[index]
        return
    assert_array_equal(x[index].data, expected, strict=True)
    weights = numbered(expected.shape) + 1
    x[index].backward(weights)
    assert_array_equal(np.ravel(x.grad), np.bincount(expected.astype(int).ravel(), weights.ravel(), array.size))


@many_examples
@given(shapes_and_indices(), st.integers(0, 4))
@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_writing_changes_what_numpy_changes_and_the_survivors_get_the_gradient(case, dropped_axes):
    shape, index = case
    array = numbered(shape)
    try:
        new_shape = array[index].shape[dropped_axes:]
    except (IndexError, DeprecationWarning):
        return
    old, new = Value(array), Value(numbered(new_shape) + array.size)
    x = old.copy()
    array[index], x[index] = new.data, new
    assert_array_equal(x.data, array, strict=True)
    weights = numbered(shape) + 1
    x.backward(weights)
    expected = np.bincount(array.astype(int).ravel(), weights.ravel(), old.size + new.size)
    assert_array_equal(np.append(old.grad, new.grad), expected)


@st.composite
def einsums(draw):
    """Subscripts with repeated labels, axes of length 1 that broadcast, and `...`, and a shape for each operand."""
    terms, operand_shapes = [], []
    for _ in range(draw(st.integers(1, 3))):
        sizes = {
            label: draw(st.sampled_from([size, size, 1])) for label, size in zip("ijK.", [2, 3, 4, 2], strict=True)
        }
        labels = draw(st.lists(st.sampled_from("ijK"), max_size=3))
        if draw(st.booleans()):
            labels.insert(draw(st.integers(0, len(labels))), ".")
        terms.append("".join(labels).replace(".", "..."))
        operand_shapes.append([sizes[label] for label in labels])
    used = sorted(set("".join(terms)) - {"."})
    kept = draw(st.permutations(used))[: draw(st.integers(0, len(used)))]
    return ",".join(terms) + draw(
        st.sampled_from(["", f"->...{''.join(kept)}", f"->{''.join(kept)}..."])
    ), operand_shapes


@many_examples
@given(einsums())
def test_einsum_agrees_with_numpy_and_is_linear_in_each_operand(case):
    subscripts, operand_shapes = case
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape) for shape in operand_shapes]
    values = [Value(array) for array in arrays]
    result = np.einsum(subscripts, *values)
    assert_allclose(result.data, np.einsum(subscripts, *arrays), atol=1e-12, strict=True)
    weights = rng.normal(size=result.shape)
    result.backward(weights)
    for i, value in enumerate(values):
        direction = rng.normal(size=value.shape)
        change = np.einsum(subscripts, *arrays[:i], direction, *arrays[i + 1 :])
        assert_allclose(np.sum(value.grad * direction), np.sum(weights * change), atol=1e-10)
