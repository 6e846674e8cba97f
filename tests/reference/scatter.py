"""The scatters as plain loops that apply updates one by one, with the meaning of mode="drop"."""

import operator

import numpy as np

REDUCTIONS = [
    *("set", "add", "subtract", "multiply", "divide"),
    *("reverse_subtract", "reverse_divide", "max", "min", "mean"),
]
WITH_IDENTITY = ["add", "multiply", "max", "min", "mean"]


def _wrap(value, dtype):
    low, span = int(np.iinfo(dtype).min), 256**dtype.itemsize
    return (value - low) % span + low


def _integer_quotient(a, b):
    return -1 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _fold(values, reduce, dtype):
    """The result at one place, from Python integers or NumPy doubles."""
    is_integer = dtype.kind in "iu"
    if reduce == "mean":
        return sum(values) // len(values) if is_integer else sum(values) / len(values)
    divide = _integer_quotient if is_integer else operator.truediv
    step = {
        "add": operator.add,
        "subtract": operator.sub,
        "multiply": operator.mul,
        "divide": divide,
        "reverse_subtract": lambda z, u: u - z,
        "reverse_divide": lambda z, u: divide(u, z),
        "max": max if is_integer else np.maximum,
        "min": min if is_integer else np.minimum,
    }[reduce]
    z = values[0]
    for u in values[1:]:
        z = _wrap(step(z, u), dtype) if is_integer else step(z, u)
    return z


def apply(x, pairs, reduce, include_self=True):
    """`pairs` yields (the element's full index, its update), in order."""
    out, landed = np.array(x), {}
    for place, update in pairs:
        if all(-n <= i < n for i, n in zip(place, out.shape, strict=True)):
            place = tuple(int(i) % n for i, n in zip(place, out.shape, strict=True))
            landed.setdefault(place, [out[place]] if include_self else []).append(update)
    exact = {"i": int, "u": int, "b": np.bool_, "c": np.complex128}.get(out.dtype.kind, np.float64)
    with np.errstate(all="ignore"):
        for place, values in landed.items():
            is_set = reduce == "set"
            out[place] = values[-1] if is_set else _fold([*map(exact, values)], reduce, out.dtype)
    return out


def _slices(x, indices, updates, axis, where, *how):
    x, positions = np.asarray(x), indices.shape[:-1]
    rest = x.shape[axis + indices.shape[-1] :]
    updates = np.broadcast_to(np.asarray(updates, x.dtype), x.shape[:axis] + positions + rest)
    where = np.broadcast_to(where, positions)
    coordinates = {i: indices[i].tolist() for i in np.ndindex(positions) if where[i]}
    pairs = (
        ((*before, *place, *after), updates[before + i + after])
        for before in np.ndindex(x.shape[:axis])
        for i, place in coordinates.items()
        for after in np.ndindex(rest)
    )
    return apply(x, pairs, *how)


def scatter(x, indices, updates, axis=0, reduce="set", include_self=True, where=True):
    indices = np.asarray(indices)[..., None]
    return _slices(x, indices, updates, axis % np.ndim(x), where, reduce, include_self)


def scatter_nd(x, indices, updates, reduce="set", include_self=True, where=True):
    return _slices(x, np.asarray(indices), updates, 0, where, reduce, include_self)


def scatter_along_axis(x, indices, updates, axis, reduce="set", include_self=True, where=True):
    axis, where = axis % x.ndim, np.broadcast_to(where, indices.shape)
    updates = np.broadcast_to(updates, indices.shape) if np.ndim(updates) == 0 else updates
    pairs = (
        ((*i[:axis], int(indices[i]), *i[axis + 1 :]), updates[i])
        for i in np.ndindex(indices.shape)
        if where[i]
    )
    return apply(x, pairs, reduce, include_self)
