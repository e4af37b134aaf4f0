"""`x[index]` and `x[index] = new`: NumPy's indexing as one slice, and then one gather if there are index arrays."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tinygrad_nn.ops import indexing
from tinygrad_nn.ops.numpy_api.arguments import as_operand
from tinygrad_nn.ops.op import Array, Shape


class Subscript:
    """An index taken apart.

    Slicing by `ranges` and reshaping to `shape` does its basic part. `arrays` then index the axes `axes` of that.
    """

    def __init__(self, index: Any, of_shape: Shape) -> None:
        items = [_as_item(item) for item in (index if isinstance(index, tuple) else (index,))]
        fancy = [i for i, item in enumerate(items) if hasattr(item, "shape")]
        if fancy:  # beside an array, a plain integer counts as one too
            items = [np.asarray(item) if type(item) is int else item for item in items]
            fancy = [i for i, item in enumerate(items) if hasattr(item, "shape")]
        self.arrays_are_adjacent = not fancy or fancy[-1] - fancy[0] < len(fancy)
        self.ranges: list[range | int] = []
        self.shape: list[int] = []
        self.arrays: list[Array] = []
        self.axes: list[int] = []
        self.of_shape = of_shape
        for item in _without_ellipsis(items, len(of_shape)):
            self._add(item)

    def _add(self, item: Any) -> None:
        axis = len(self.ranges)
        if item is None:
            self.shape.append(1)
        elif type(item) is int:
            length = self.of_shape[axis]
            if not -length <= item < length:
                raise IndexError(f"index {item} is out of bounds for axis {axis} with size {length}")
            self.ranges.append(item % length)
        elif type(item) is slice:
            picked = range(self.of_shape[axis])[item]
            self.ranges.append(picked)
            self.shape.append(len(picked))
        elif item.dtype != bool:
            self._add_array(item, slice(None))
        elif item.ndim == 0:
            self._add_array(np.zeros(int(item), np.intp), None)
        else:
            if item.shape != (masked := self.of_shape[axis : axis + item.ndim]):
                raise IndexError(f"A boolean mask of shape {item.shape} does not fit the axes {masked}.")
            for positions in np.nonzero(np.asarray(item)):
                self._add_array(positions, slice(None))

    def _add_array(self, array: Array, basic_item: slice | None) -> None:
        self.arrays.append(array)
        self.axes.append(len(self.shape))
        self._add(basic_item)

    def sliced(self, x: Array) -> Array:
        """The basic part, with the axes that arrays index moved to the front."""
        if not (self.arrays and self._slices_everything()):
            x = indexing.slice(x, ranges=tuple(self.ranges))
        return _moved(_reshaped(x, tuple(self.shape)), self.axes, 0)

    def unsliced(self, x: Array, part: Array) -> Array:
        """`x` with `part` in the place of `self.sliced(x)`."""
        part = part if self.axes == list(range(len(self.axes))) else np.moveaxis(part, range(len(self.axes)), self.axes)
        part = _reshaped(part, tuple(len(r) for r in self.ranges if isinstance(r, range)))
        return part.copy() if self._slices_everything() else indexing.put_slice(x, part, ranges=tuple(self.ranges))

    def picks(self) -> tuple[Shape, int]:
        """The shape that the index arrays broadcast to, and the axis of the result at which NumPy puts it."""
        try:
            shape = np.broadcast_shapes(*[array.shape for array in self.arrays])
        except ValueError:
            shapes = ", ".join(str(array.shape) for array in self.arrays)
            raise IndexError(f"Index arrays of shapes {shapes} do not broadcast together.") from None
        return shape, self.axes[0] if self.arrays_are_adjacent else 0

    def _slices_everything(self) -> bool:
        return self.ranges == [range(length) for length in self.of_shape]


def _as_item(item: Any) -> Any:
    if item is None or item is Ellipsis or type(item) in (int, slice):
        return item
    if isinstance(item, np.integer):
        return operator.index(item)
    array = as_operand(item)
    if array.dtype.kind in "iub":
        return array
    if array.size == 0:
        return np.zeros(array.shape, np.intp)
    raise IndexError(
        f"An index must be whole numbers or booleans, not {array.dtype}. Convert it with .astype(int), "
        "or keep it whole with Value(indices, requires_grad=False)."
    )


def _without_ellipsis(items: list[Any], ndim: int) -> list[Any]:
    used, dots = 0, []
    for position, item in enumerate(items):
        if item is Ellipsis:
            dots.append(position)
        elif item is not None:
            used += item.ndim if hasattr(item, "dtype") and item.dtype == bool else 1
    if len(dots) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > ndim:
        raise IndexError(f"too many indices: the array is {ndim}-dimensional, but {used} were indexed")
    at = dots[0] if dots else len(items)
    return items[:at] + [slice(None)] * (ndim - used) + items[at + 1 :]


def _reshaped(x: Array, shape: Shape) -> Array:
    return x if x.shape == shape else x.reshape(shape)


def _moved(x: Array, axes: Any, start: int) -> Array:
    places = list(range(start, start + len(axes)))
    return x if list(axes) == places else np.moveaxis(x, axes, places)


def _fitted(new: Array, shape: Shape) -> Array:
    """`new` broadcast to `shape`. As in NumPy, it may have extra leading axes of length 1."""
    while new.ndim > len(shape) and new.shape[0] == 1:
        new = new.reshape(new.shape[1:])
    return new if new.shape == shape else np.broadcast_to(new, shape)


def plain_ranges(index: Any, shape: Shape) -> indexing.Ranges | None:
    """A shortcut for the commonest index, a few whole numbers and slices that are in range. None for any other."""
    items = index if type(index) is tuple else (index,)
    if len(items) > len(shape):
        return None
    ranges: list[Any] = list(map(range, shape))
    for axis, item in enumerate(items):
        if type(item) is not slice and (type(item) is not int or not -shape[axis] <= item < shape[axis]):
            return None
        ranges[axis] = ranges[axis][item]
    return tuple(ranges)


def get_item(x: Array, index: Any) -> Array:
    """`x[index]`. As in NumPy, a single element is a view if the index has a `...`."""
    if type(index) is np.ndarray and index.dtype.kind in "iu" and x.shape:  # a batch of rows, as on every step
        return indexing.gather(x, index)
    if (ranges := plain_ranges(index, x.shape)) is not None:
        return indexing.slice(x, ranges=ranges)
    subscript = Subscript(index, x.shape)
    if not subscript.arrays:
        if not subscript.shape and x.shape and type(index) is tuple and any(item is Ellipsis for item in index):
            return get_item(x, tuple(slice(i, i + 1) for i in subscript.ranges)).reshape(())  # type: ignore[operator]
        return subscript.sliced(x)
    picks, place = subscript.picks()
    return _moved(indexing.gather(subscript.sliced(x), *subscript.arrays), range(len(picks)), place)


def with_item(x: Array, index: Any, new: Array) -> Array:
    """What `x` would be after `x[index] = new`. `new` has the dtype of `x`."""
    subscript = Subscript(index, x.shape)
    if not subscript.arrays:
        return subscript.unsliced(x, _fitted(new, tuple(subscript.shape)))
    part = subscript.sliced(x)
    (picks, place), rest = subscript.picks(), part.shape[len(subscript.arrays) :]
    new = _moved(_fitted(new, rest[:place] + picks + rest[place:]), range(place, place + len(picks)), 0)
    return subscript.unsliced(x, indexing.put(part, new, *subscript.arrays))
