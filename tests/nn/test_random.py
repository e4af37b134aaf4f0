import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import tinygrad_nn as tn
from tinygrad_nn import Value, nn

ONES = np.ones((8, 16), np.float32)


def draws():
    return nn.Layer(3, 3).weight.data, nn.Dropout()(ONES).data, nn.random.streams.shuffling.permutation(20)


def test_a_seed_repeats_every_stream_and_another_changes_each():
    first = draws()
    tn.seed(0)
    assert_equal(draws(), first)
    tn.seed(1)
    assert not any(map(np.array_equal, draws(), first))


def test_the_state_survives_json_and_a_bad_one_changes_nothing():
    draws()
    state = json.loads(json.dumps(nn.random.get_state()))
    expected = draws()
    with pytest.raises(ValueError, match="not a random state"):
        nn.random.set_state({**state, "dropout": [1]})
    assert nn.random.get_state()["weights"] != state["weights"]
    nn.random.set_state(state)
    assert_equal(draws(), expected)


def test_compiled_dropout_follows_the_seed_the_rate_and_the_mode(compiled):
    def masks(wrap):
        dropout = nn.Dropout(0.5)
        run, results = wrap(lambda x: dropout(x) + 10 * dropout(x)), []
        changes = [lambda: tn.seed(3), int, int, lambda: tn.seed(3), lambda: setattr(dropout, "p", 0.75), dropout.eval]
        for change in changes:
            change()
            results.append(run(ONES).data)
        return results

    results = masks(compiled)
    assert_equal(results, masks(lambda f: f))
    assert_array_equal(results[3], results[0])
    assert_array_equal(results[5], 11 * ONES)
    assert set(results[0].flat) == {0, 2, 20, 22} and not np.array_equal(results[1], results[0])


def test_masks_have_the_right_rate_and_are_independent():
    masks = np.array([nn.Dropout(0.3)(np.ones(20_000)).data == 0 for _ in range(20)])
    sigma = 1 / np.sqrt(20_000)
    assert abs(masks.mean(1) - 0.3).max() < 2 * sigma
    assert abs(np.corrcoef(masks) - np.eye(20)).max() < 4.5 * sigma
    assert abs(np.corrcoef([np.roll(masks[0], lag) for lag in range(20)]) - np.eye(20)).max() < 4.5 * sigma


@pytest.mark.filterwarnings("error")
def test_dropouts_gradient_is_its_mask_at_any_rate_and_shape():
    x = Value(ONES)
    (y := nn.Dropout(0.25)(x)).sum().backward()
    assert_array_equal(x.grad, y.data, strict=True)
    assert not nn.Dropout(1)(ONES).data.any() and nn.Dropout(0)(ONES).data.all()
    assert nn.Dropout(0.5)(1.0).data in (0, 2) and nn.Dropout(0.5)(np.ones((0, 3))).shape == (0, 3)


def test_each_thread_has_its_own_streams(compiled):
    dropout = nn.Dropout()
    run = compiled(lambda x: dropout(x))

    def masks(seed):
        tn.seed(seed)
        return [run(ONES).data for _ in range(10)]

    expected = [masks(1), masks(2)]
    with ThreadPoolExecutor(2) as pool:
        assert_equal(list(pool.map(masks, [1, 2])), expected)


def test_a_new_thread_follows_the_seed_without_repeating_its_parent():
    def in_a_new_thread():
        tn.seed(5)
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(draws).result()

    first = in_a_new_thread()
    assert_equal(in_a_new_thread(), first)
    assert not any(map(np.array_equal, draws(), first))
