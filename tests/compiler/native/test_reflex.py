"""A reflex notices each kind of change, does its steps, and holds nothing that it only borrowed."""

import gc
import pickle
import sys
import weakref

import numpy as np
import pytest

from tinygrad_nn.compiler.native.reflex import Reflex


class Box:
    __slots__ = ("first", "second")


class Plain:
    pass


def boxed(held):
    box = Box()
    box.second = held
    return box


@pytest.mark.parametrize("length", [0, 1, 100])
def test_it_gives_a_new_list_and_counts_the_hits(length):
    reflex, item = Reflex(), object()
    run = reflex.finish(reflex.new_list([item] * length))
    before = sys.getrefcount(item)
    assert run() == [item] * length and run() is not run() and run(1) is None
    assert (reflex.take_hits(), reflex.take_hits(), sys.getrefcount(item)) == (3, 0, before)


def test_a_slot_that_changes_is_noticed_and_what_it_held_is_freed():
    box, reflex = boxed(np.ones(3)), Reflex()
    reflex.note_slot(box, "second", box.second)
    run, array = reflex.finish(box.second), weakref.ref(box.second)
    box.first = 1
    assert run() is box.second
    box.second = None
    assert run() is None and array() is None


def test_what_is_on_hold_outlives_a_call_that_takes_it_away():
    box, reflex = boxed(boxed("kept")), Reflex()
    inner = reflex.hold(reflex.place(box).slot(Box, "second"))
    reflex.call(setattr, box, "second", None)
    assert reflex.finish(inner.slot(Box, "second"))() == "kept"


def test_another_holder_is_noticed_for_as_long_as_it_holds():
    box, reflex = boxed(np.ones(3)), Reflex()
    reflex.note_slot(box, "second", box.second)
    reflex.note_references(box.second, 1)
    run = reflex.finish(box.second)
    first = run()
    assert first is not None and run() is None
    del first
    assert run() is not None


def test_an_array_that_is_made_read_only_is_noticed():
    array, reflex = np.ones(3), Reflex()
    reflex.note_flags(array)
    run = reflex.finish()
    assert run()
    array.flags.writeable = False
    assert not run()


EDITS = {
    "set": lambda owner: setattr(owner, "size", 4),
    "set behind its back": lambda owner: vars(owner).update(size=4),
    "add": lambda owner: setattr(owner, "more", 1),
    "delete": lambda owner: delattr(owner, "parts"),
    "new dict": lambda owner: setattr(owner, "__dict__", {}),
    "new class": lambda owner: setattr(owner, "__class__", type("Other", (), {})),
    "append": lambda owner: owner.parts.append(None),
    "pop": lambda owner: owner.parts.pop(),
    "swap": lambda owner: owner.parts.reverse(),
}


@pytest.mark.parametrize("edit", EDITS)
def test_any_edit_of_a_container_is_noticed(edit):
    owner, reflex = Plain(), Reflex()
    owner.size, owner.parts = 3, ["a", "b"]
    for container in (vars(owner), owner, owner.parts):
        reflex.note_contents(container)
    run = reflex.finish()
    gc.collect()
    assert run()
    EDITS[edit](owner)
    assert not run()


def test_an_array_is_told_by_its_type_shape_and_dtype():
    sample, reflex = np.zeros((2, 3), np.float32), Reflex(1)
    reflex.is_like(reflex.members(reflex.arguments[0], 1)[0], sample)
    run = reflex.finish()
    for alike in [sample + 1, np.zeros((3, 2), np.float32).T, pickle.loads(pickle.dumps(sample))]:
        assert run((alike,))
    for other in [sample.T, sample[0], sample[..., None], np.ma.array(sample), None, 1.0, sample.tolist()]:
        assert not run((other,))
    for dtype in ["f8", "i4", sample.dtype.newbyteorder()]:
        assert not run((sample.astype(dtype),))
    assert not (run([sample]) or run((sample, sample)) or run(()))


def test_steps_call_clone_and_store_without_leaking():
    shared, target, reflex = object(), [None], Reflex(1)
    reflex.differs(reflex.arguments[0], None)
    copy = reflex.clone(boxed(shared))
    reflex.store(copy.slot(Box, "first"), reflex.call(divmod, reflex.arguments[0], 4))
    reflex.store(reflex.place(target).item(0), copy)
    run = reflex.finish(copy)
    assert run(9) is target[0] and (target[0].first, target[0].second) == ((2, 1), shared)
    before = sys.getrefcount(shared)
    for _ in range(100):
        assert run(1) and run(None) is None
        with pytest.raises(TypeError, match="divmod"):
            run("a")
    assert sys.getrefcount(shared) == before
