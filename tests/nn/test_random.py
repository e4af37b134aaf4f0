import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from scipy import stats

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


RANDOM_OPS = {
    "normal": lambda x: x * nn.random.normal(x.shape),
    "uniform": lambda x: x * nn.random.uniform(x.shape),
    "categorical": lambda x: nn.random.categorical(x),
    "dropout": lambda x: nn.Dropout()(x),
    "attention": lambda x: nn.scaled_dot_product_attention(x, x, x, dropout_p=0.5),
}


@pytest.mark.parametrize("name", RANDOM_OPS)
def test_a_random_op_is_new_on_each_call_and_goes_on_from_a_saved_state(name, compiled):
    run = compiled(RANDOM_OPS[name])
    state, first = nn.random.get_state(), [run(ONES).data for _ in range(10)]
    assert len({drawn.tobytes() for drawn in first}) == 10
    nn.random.set_state(state)
    np.testing.assert_allclose([RANDOM_OPS[name](ONES).data for _ in range(10)], first, atol=1e-5)


@pytest.mark.parametrize("name", RANDOM_OPS)
def test_each_example_under_vmap_draws_its_own_numbers(name, compiled):
    run = compiled(tn.vmap(tn.vmap(RANDOM_OPS[name])))
    drawn = np.array([run(np.ones((3, 3, 8, 16), np.float32)) for _ in range(3)])
    assert len(np.unique(drawn.reshape(27, -1), axis=0)) == 27


def test_each_examples_gradient_is_of_its_own_mask_but_a_jacobian_has_one(compiled):
    loss, slopes = compiled(tn.vmap(tn.value_and_grad(lambda x: nn.Dropout()(x).sum())))(ONES)
    assert_array_equal(loss, slopes.sum(1))
    assert len(np.unique(slopes, axis=0)) == 8
    tn.seed(0)
    mask = nn.Dropout()(ONES[0]).data
    tn.seed(0)
    assert_array_equal(tn.jacobian(nn.Dropout())(ONES[0]), np.diag(mask))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_normal_and_uniform_numbers_have_their_distributions(dtype, compiled):
    draw = lambda: [
        nn.random.normal((200, 250), mean=1, std=2, dtype=dtype),
        nn.random.uniform(50_000, low=-1, dtype=dtype),
    ]
    normal, uniform = (drawn.data.ravel() for drawn in compiled(draw)())
    assert normal.dtype == uniform.dtype == dtype
    assert (
        stats.kstest(normal, stats.norm(1, 2).cdf).pvalue
        > 0.001
        < stats.kstest(uniform, stats.uniform(-1, 2).cdf).pvalue
    )
    assert abs(np.corrcoef([normal, uniform, np.roll(normal, 1), np.roll(normal, 250)]) - np.eye(4)).max() < 0.02


def test_uniform_numbers_stay_below_the_upper_bound_after_rounding():
    assert nn.random.uniform(1000, low=1024, high=1026, dtype=np.float16).data.max() == 1025


def test_the_gradient_reaches_the_mean_and_the_spread(compiled):
    mean, std = Value([1.0, 2.0]), Value(3.0)

    @compiled
    def run():
        (drawn := nn.random.normal((5, 2), mean=mean, std=std)).sum().backward()
        return drawn

    assert ((run().data - [1, 2]).sum() / 3, *mean.grad) == pytest.approx((std.grad, 5, 5), rel=1e-5)


def test_classes_are_drawn_with_their_chances_however_large_the_logits(compiled):
    with np.errstate(divide="ignore"):
        logits = np.log([[0.7, 0.1], [0.3, 0.0], [0.0, 0.9]]) + 1e6
    drawn = compiled(lambda logits: nn.random.categorical(logits, axis=0, shape=(20_000, 2)))(logits).data
    np.testing.assert_allclose(np.eye(3)[drawn].mean(0), [[0.7, 0.3, 0], [0.1, 0, 0.9]], rtol=0.06)


@pytest.mark.parametrize("logits", [[0, np.nan], [-np.inf, -np.inf], nn.softmax([1.0, 2.0])])
def test_logits_that_give_no_chances_are_refused(logits, compiled):
    with pytest.raises(ValueError, match="categorical"):
        compiled(lambda: nn.random.categorical(logits))()
