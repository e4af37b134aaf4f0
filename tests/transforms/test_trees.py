from collections import OrderedDict, namedtuple

import pytest

from tinygrad_nn.transforms.trees import flatten, leaves_like, spread, unflatten

Point = namedtuple("Point", "x y")


@pytest.mark.parametrize("tree", [1, None, (), "ab", [1, (2, None)], {"b": Point(1, [2]), "a": OrderedDict(c=3)}])
def test_unflatten_restores_types_and_order(tree):
    leaves, structure = flatten(tree)
    assert repr(unflatten(structure, leaves)) == repr(tree)


def test_structures_can_key_a_cache():
    trees = [(1, 2), [1, 2], Point(1, 2), {"x": 1, "y": 2}, {"y": 1, "x": 2}, (1, None), ((1,), 2), (3, 4)]
    assert len({flatten(tree)[1] for tree in trees}) == len(trees) - 1


def test_a_second_tree_is_matched_by_key():
    structure = flatten({"a": 0, "b": (0, 0)})[1]
    assert leaves_like(structure, {"b": [2, 3], "a": 1}, "It") == [1, 2, 3]
    assert spread(structure, {"b": None, "a": 1}, "It") == [1, None, None]
    with pytest.raises(ValueError, match=r"It must be nested.*keys \['a', 'b'\]"):
        leaves_like(structure, {"a": 1}, "It")
