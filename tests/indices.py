"""Random NumPy index expressions."""

import jax
import numpy as np


def _draw_item(rng, lengths, block):
    """An item for the first of these axes, and the number of axes that it takes."""
    kind = rng.choice(["all", "slice", "int", "array", "mask"], p=[0.2, 0.2, 0.15, 0.2, 0.25])
    length = lengths[0]
    if kind == "mask":
        taken = int(rng.integers(1, min(len(lengths), 2) + 1))
        return rng.random(lengths[:taken]) < 0.6, taken
    if kind == "all" or length == 0:
        return slice(None), 1
    if kind == "int":
        return int(rng.integers(-length, length)), 1
    if kind == "array":
        return rng.integers(-length, length, [1 if rng.random() < 0.3 else n for n in block]), 1
    start, stop = (None if rng.random() < 0.4 else int(rng.integers(-5, 6)) for _ in range(2))
    return slice(start, stop, int(rng.choice([1, 1, 2, -1]))), 1


def draw_index(rng):
    """A shape, and an index that NumPy accepts for it."""
    while True:
        shape = tuple(
            rng.choice(
                [0, 1, 2, 3, 9], rng.choice([0, 1, 2, 2, 3, 3, 4]), p=[0.02, 0.1, 0.3, 0.38, 0.2]
            ).tolist()
        )
        block, items, axis = rng.integers(1, 4, rng.integers(1, 3)), [], 0
        while axis < len(shape):
            item, taken = _draw_item(rng, shape[axis:], block)
            items.append(item)
            axis += taken
        if rng.random() < 0.3:
            start = rng.integers(len(items) + 1)
            items[start : start + rng.integers(2)] = [...]
        for extra in (None, None, np.array(rng.random() < 0.7)):
            if rng.random() < 0.12:
                items.insert(rng.integers(len(items) + 1), extra)
        try:
            np.zeros(shape)[tuple(items)]
        except IndexError:
            continue
        return shape, tuple(items)


def draw_values_shape(rng, shape):
    shape = [1 if rng.random() < 0.2 else n for n in shape]
    return tuple(shape[rng.integers(len(shape) + 1) if rng.random() < 0.3 else 0 :])


def with_traced_arrays(function, index):
    """`function(index, size)` under jit, with every array and integer traced that may be."""
    arrays = [item for item in index if isinstance(item, np.ndarray)]
    is_lone_mask = len(arrays) == 1 and arrays[0].dtype == bool
    traced = {
        i: item
        for i, item in enumerate(index)
        if isinstance(item, int)
        or (isinstance(item, np.ndarray) and (is_lone_mask or item.dtype != bool))
    }
    size = int(arrays[0].sum()) if is_lone_mask else None
    return jax.jit(lambda t: function(tuple(t.get(i, item) for i, item in enumerate(index)), size))(
        traced
    )
