"""Chooses the steps for an index's slices and integers.

A slice beside arrays has three ways: a window before the lookup, coordinates within it, or a window
of the whole rows that it finds. Within it, a last unbroken slice needs no coordinates.
"""

import math
from collections.abc import Container, Sequence
from typing import Any

import jax

from jaxmask._arguments import Shape, is_static
from jaxmask._indexing.plan import ALL, Integers, Mask, Plan, Slice
from jaxmask._indexing.steps import Lookup, Slices, Step, last_run

# Giving a sliced element coordinates of its own costs about as much as copying this many out and
# back.
_COPIES_PER_COORDINATE = 4
# A read's window fuses into its gather, so only its gradient pays for one.
_READS_PER_COORDINATE = 16


def _sliced(shape: Shape, axes: Sequence[Any]) -> Shape:
    pairs = zip(axes, shape, strict=True)
    return tuple(len(s.indices(n)) if isinstance(s, Slice) and s != ALL else n for s, n in pairs)


def _windows(plan: Plan, shape: Shape, end: int, reduce: str | None) -> tuple[range, range]:
    """The axes whose slices are taken before the lookup, and after. The arrays stop at `end`."""
    nothing, everything, trailing = range(0), range(len(shape)), range(end, len(shape))
    selected = math.prod(n for n in plan.result_shape if n is not None)
    if plan.has_mask or not all(map(is_static, (selected, *shape))):
        return trailing, nothing
    if selected == 0:
        return nothing, nothing
    last = max(axis for axis, part in enumerate(plan.axes) if part != ALL)
    places = selected // math.prod(shape[last + 1 :])
    if run := last_run(shape, plan.axes):
        places //= len(run)
    weight = _READS_PER_COORDINATE if reduce is None else _COPIES_PER_COORDINATE
    window = _sliced(shape, plan.axes)
    ways = [
        (weight * places, nothing, nothing),
        (math.prod(window), everything, nothing),
    ]
    # Whole rows are put back by a `set`, which would lose all but the last sum of a duplicate.
    if reduce in (None, "set") and last >= end:
        rows = selected // math.prod(window[end:])
        ways.append((rows * (weight + math.prod(shape[end:])), nothing, trailing))
    return min(ways, key=lambda way: way[0])[1:]


def integer_steps(
    name: str,
    plan: Plan,
    shape: Shape,
    arrays: Sequence[jax.Array],
    *,
    reduce: str | None,
    **options: Any,
) -> list[Step]:
    """The steps for all but the mask, whose axes they keep whole. `reduce` is None for a read."""
    axes: list[Any] = [ALL if isinstance(part, Mask) else part for part in plan.axes]
    indexed = [i for i, part in enumerate(axes) if isinstance(part, Integers)]
    if not indexed:
        return [] if plan.has_mask and set(axes) <= {ALL} else [Slices(axes)]

    def slices_of(taken: Container[int]) -> list[Slice]:
        return [part if i in taken and i not in indexed else ALL for i, part in enumerate(axes)]

    end = indexed[-1] + 1
    before, after = map(slices_of, _windows(plan, shape, end, reduce))
    left = [a if (b, c) == (ALL, ALL) else ALL for a, b, c in zip(axes, before, after, strict=True)]
    integers = [array for array in arrays if array.dtype != bool]
    steps: list[Step] = [Lookup(name, _sliced(shape, before), left, integers, **options)]
    if set(before) != {ALL}:
        steps.insert(0, Slices(before))
    if set(after) != {ALL}:
        steps.append(Slices([ALL] * (end - len(indexed) + len(plan.block)) + after[end:]))
    return steps
