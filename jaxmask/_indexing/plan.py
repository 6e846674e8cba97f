"""Reads an index by NumPy's rules, into the arrays that it holds and a static plan for the rest."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmask import _arguments as arguments
from jaxmask._arguments import Operand, Shape, is_traced, kind_of
from jaxmask._checked_places import surely_in_range
from jaxmask._rows import concrete_count


class BadIndexError(IndexError, ValueError):
    """An index that cannot fit the array. NumPy raises the first type, and JAX often the second."""


# These are tuples because every eager call hashes them. No two kinds have the same length.
class Slice(NamedTuple):
    """A hashable slice."""

    start: int | None = None
    stop: int | None = None
    step: int | None = None

    def builtin(self) -> slice:
        return slice(self.start, self.stop, self.step)

    def indices(self, length: int) -> range:
        return range(length)[self.builtin()]


class Integers(NamedTuple):
    shape: Shape
    adds_axis: bool = False  # it stands for a 0-d mask


class Mask(NamedTuple):
    shape: Shape


ALL = Slice()


class Plan(NamedTuple):
    """What an index does to an array of some shape.

    The selection has the slices' axes in their order, with the arrays' axes, `block`, where the
    first array stands. NumPy's result also has the new axes, and may have the block in front.
    """

    added: tuple[int, ...]  # axes of length 1 that x gets first: one for each 0-d mask
    axes: tuple[Slice | Integers | Mask, ...]  # one for each axis of x
    block: tuple[int | None, ...]  # None is a mask's number of trues
    block_start: int  # in the selection
    in_front: bool
    new_axes: tuple[int, ...]  # in the result
    result_shape: tuple[int | None, ...]

    @property
    def has_mask(self) -> bool:
        return self.block == (None,)

    def _block_axes(self) -> tuple[range, range]:
        start = 0 if self.in_front else self.block_start
        count = len(self.block)
        return range(self.block_start, self.block_start + count), range(start, start + count)

    def to_result(self, selection: jax.Array) -> jax.Array:
        return jnp.expand_dims(jnp.moveaxis(selection, *self._block_axes()), self.new_axes)

    def to_selection(self, values: jax.Array) -> jax.Array:
        """For values that have passed `check_values`."""
        rank = len(self.result_shape)
        values = values.reshape(((1,) * rank + values.shape)[values.ndim :])
        return jnp.moveaxis(values.squeeze(self.new_axes), *reversed(self._block_axes()))

    def check_values(self, name: str, shape: Shape, arrays: list[Operand]) -> None:
        if _broadcasts(shape, self.result_shape):
            return
        masks = [array for array in arrays if array.dtype == bool and not is_traced(array)]
        trues = str(concrete_count(name, masks[0])) if masks else "trues"
        raise ValueError(
            f"{name}: values of shape {shape} could not be broadcast to the indexing result of "
            f"shape {str(self.result_shape).replace('None', trues)}."
        )


@functools.lru_cache(maxsize=1024)
def _broadcasts(shape: Shape, result: tuple[int | None, ...]) -> bool:
    """As NumPy's values do, which may have more leading axes of length 1."""
    target = (1,) * (len(shape) - len(result)) + result
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return all(n is None or own in (1, n) for own, n in pairs)


def parse(name: str, index: Any, shape: Shape, mode: str) -> tuple[Plan, list[Operand], bool]:
    """The plan, the index's arrays in order, and whether its integers can still be wrong."""
    items = [_as_item(name, item) for item in (index if isinstance(index, tuple) else (index,))]
    arrays = [item for item in items if _is_array(item)]
    kinds = tuple(map(_kind, items))
    if len(arrays) > 1 and any(isinstance(kind, Mask) for kind in kinds):
        kinds, arrays = _without_masks_beside_arrays(name, kinds, arrays, shape)
    plan, lengths = _plan(name, kinds, shape)

    unproven = False
    integers = [array for array in arrays if array.dtype != bool]
    for array, (axis, length) in zip(integers, lengths, strict=True):
        if (0 in plan.block and array.ndim > 0) or surely_in_range(array, length):
            continue
        is_known = isinstance(array, np.ndarray) and array.ndim == 0 and arguments.is_static(length)
        if is_known and mode == "raise":
            raise BadIndexError(
                f"{name}: index {array} is out of bounds for axis {axis} with size {length}."
            )
        unproven = True
    return plan, arrays, unproven


def _is_array(item: Any) -> bool:
    return not (item is None or item is ... or type(item) is Slice)


def _kind(item: Any) -> Any:
    return (Mask if item.dtype == bool else Integers)(item.shape) if _is_array(item) else item


def _as_item(name: str, item: Any) -> Any:
    if item is None or item is ...:
        return item
    if isinstance(item, slice):
        parts = item.start, item.stop, item.step
        label = "a slice's bound"
        return Slice(*(p if p is None else arguments.as_int(name, label, p) for p in parts))
    if type(item) is int and abs(item) < 2**31:
        return np.array(item, np.int32)
    if isinstance(item, list) and any(getattr(part, "ndim", 0) for part in item):
        raise TypeError(
            f"{name}: a list of arrays is ambiguous as an index. Pass a tuple for one array to "
            "each axis, or stack them to index one axis."
        )
    array = arguments.as_array(name, "an index", item)
    if kind_of(array.dtype) == "b":
        return array
    return arguments.as_integers(name, "an index that is not bool", item)


def _without_masks_beside_arrays(
    name: str, kinds: tuple[Any, ...], arrays: list[Operand], shape: Shape
) -> tuple[tuple[Any, ...], list[Operand]]:
    """Beside other arrays, a mask stands for the positions of its trues. Scalars do not count."""
    if sum(array.ndim > 0 or array.dtype == bool for array in arrays) == 1:
        return kinds, arrays
    if any(array.dtype == bool and is_traced(array) for array in arrays):
        raise TypeError(
            f"{name}: a traced mask cannot stand beside another index array, since their lengths "
            "would have to match. Index in two steps, or use nonzero(mask, size=...)."
        )
    _assign_axes(name, kinds, shape)  # checks the masks' shapes
    remaining, new_kinds, new_arrays = iter(arrays), [], []
    for kind in kinds:
        parts = [next(remaining)] if isinstance(kind, Mask | Integers) else []
        if isinstance(kind, Mask):
            positions = np.nonzero(np.atleast_1d(parts[0]))
            parts = [arguments.as_integers(name, "an index", part) for part in positions]
            new_kinds += [Integers(part.shape, adds_axis=not kind.shape) for part in parts]
        else:
            new_kinds.append(kind)
        new_arrays += parts
    return tuple(new_kinds), new_arrays


def _axes_taken(kind: Any) -> int:
    if isinstance(kind, Mask):
        return len(kind.shape)
    return int(isinstance(kind, Slice) or (isinstance(kind, Integers) and not kind.adds_axis))


def _assign_axes(name: str, kinds: tuple[Any, ...], shape: Shape) -> list[tuple[Any, int]]:
    """Each item with the first axis of x that it takes. The ellipsis is followed by its slices."""
    if sum(kind is ... for kind in kinds) > 1:
        raise BadIndexError(f"{name}: an index can only have a single ellipsis ('...').")
    taken = sum(map(_axes_taken, kinds))
    if taken > len(shape):
        raise BadIndexError(
            f"{name}: too many indices for array: array is {len(shape)}-dimensional, but {taken} "
            "were indexed."
        )
    at = kinds.index(...) + 1 if ... in kinds else len(kinds)
    assigned, axis = [], 0
    for kind in (*kinds[:at], *(ALL,) * (len(shape) - taken), *kinds[at:]):
        covered = shape[axis : axis + _axes_taken(kind)]
        if isinstance(kind, Mask) and kind.shape != covered:
            raise BadIndexError(
                f"{name}: boolean index did not match indexed array: the mask has shape "
                f"{kind.shape}, but the axes of x from axis {axis} on have shape {covered}."
            )
        assigned.append((kind, axis))
        axis += len(covered)
    return assigned


@functools.lru_cache(maxsize=1024)
def _plan(name: str, kinds: tuple[Any, ...], shape: Shape) -> tuple[Plan, list[tuple[int, int]]]:
    """Also the axis and its length for each integer array."""
    assigned = _assign_axes(name, kinds, shape)
    advanced = [i for i, (kind, _) in enumerate(assigned) if isinstance(kind, Mask | Integers)]
    in_front = bool(advanced) and advanced[-1] - advanced[0] >= len(advanced)
    block = _block(name, kinds)

    added: list[int] = []
    axes: list[Any] = []
    result: list[int | None] = list(block) if in_front else []
    new_axes, lengths, block_start = [], [], 0
    for i, (kind, axis) in enumerate(assigned):
        if advanced and i == advanced[0]:
            block_start = len(axes)
            result += () if in_front else block
        if kind is None:
            new_axes.append(len(result))
            result.append(1)
        elif isinstance(kind, Slice):
            kind = _simplified(name, kind, shape[axis])
            axes.append(kind)
            result.append(shape[axis] if kind == ALL else len(kind.indices(shape[axis])))
        elif kind is not ...:
            taken = _axes_taken(kind)
            if isinstance(kind, Integers):
                lengths.append((axis, shape[axis] if taken else 1))
            if taken == 0:
                added.append(len(axes))
            axes += [kind] * max(taken, 1)
    fields = tuple(added), tuple(axes), block, block_start, in_front, tuple(new_axes), tuple(result)
    return Plan(*fields), lengths


def _block(name: str, kinds: tuple[Any, ...]) -> tuple[int | None, ...]:
    if any(isinstance(kind, Mask) for kind in kinds):
        return (None,)
    shapes = [kind.shape for kind in kinds if isinstance(kind, Integers)]
    try:
        return jnp.broadcast_shapes(*shapes)
    except (TypeError, ValueError):
        raise BadIndexError(
            f"{name}: shape mismatch: indexing arrays could not be broadcast together with shapes "
            f"{' '.join(map(str, shapes))}."
        ) from None


def _simplified(name: str, part: Slice, length: int) -> Slice:
    if part == ALL:
        return part
    if part.step == 0:
        raise ValueError(f"{name}: slice step cannot be zero.")
    if not arguments.is_static(length):
        raise TypeError(f"{name}: an axis of symbolic length {length} can only be sliced by `:`.")
    return ALL if part.indices(length) == range(length) else part
