"""Order statistics by a stable argsort, with the meaning of mode="drop"."""

from fractions import Fraction

import numpy as np

from tests.util import is_nan


def order(row, largest=False):
    """NumPy's sort puts NaN last, ties the zeros and tells subnormals apart."""
    with np.errstate(invalid="ignore"):
        row = row if row.dtype.kind in "biu" else row.astype(np.float64)
    if not largest:
        return np.argsort(row, kind="stable")
    return (len(row) - 1 - np.argsort(row[::-1], kind="stable"))[::-1]


def missing(dtype):
    return np.array(0 if dtype.kind in "biu" else np.nan).astype(dtype)


def as_rows(x, axis, where):
    """x and where as [rows, length], and the shape of the rows."""
    axes = sorted(np.arange(x.ndim)[slice(None) if axis is None else np.array(axis, int, ndmin=1)])
    kept = [i for i in range(x.ndim) if i not in axes]
    shape = tuple(x.shape[i] for i in kept)
    size = int(np.prod(shape)), int(np.prod([x.shape[i] for i in axes]))
    where = np.broadcast_to(True if where is None else where, x.shape)
    return x.transpose(kept + axes).reshape(size), where.transpose(kept + axes).reshape(size), shape


def ranked(row, present, largest=False):
    places = np.flatnonzero(present)
    return places[order(row[places], largest)]


def _pick(rows, indices, shape):
    padded = np.concatenate([rows, np.full((len(rows), 1), missing(rows.dtype))], 1)
    indices = np.array(indices, np.int32)
    return padded[np.arange(len(rows)), indices].reshape(shape), indices.reshape(shape)


def kthvalue(x, k, axis=-1, largest=False, where=None):
    rows, presents, shape = as_rows(x, axis, where)
    indices = []
    for row, present, one_k in zip(rows, presents, np.broadcast_to(k, shape).flat, strict=True):
        places = ranked(row, present, largest)
        indices.append(places[one_k - 1] if 1 <= one_k <= len(places) else len(row))
    return _pick(rows, indices, shape)


def median(x, axis=None, where=None, skip_nan=False):
    rows, presents, shape = as_rows(x, axis, where)
    indices = []
    for row, present in zip(rows, presents, strict=True):
        nans = np.flatnonzero(is_nan(row) & present)
        places = ranked(row, present & ~is_nan(row))
        middle = places[(len(places) - 1) // 2] if len(places) else len(row)
        indices.append(nans[0] if len(nans) and not skip_nan else middle)
    return _pick(rows, indices, shape)


def topk(x, k, axis=-1, largest=True):
    indices = np.apply_along_axis(lambda row: order(row, largest)[:k], axis, x).astype(np.int32)
    return np.take_along_axis(x, indices, axis), indices


def topk_mask(x, k, axis=-1, largest=True, where=None):
    rows, presents, shape = as_rows(x, axis, where)
    flat = as_rows(np.arange(x.size).reshape(x.shape), axis, None)[0]
    marked = np.zeros(x.size, bool)
    for i, one_k in enumerate(np.broadcast_to(k, shape).flat):
        marked[flat[i][ranked(rows[i], presents[i], largest)[: max(one_k, 0)]]] = True
    return marked.reshape(x.shape)


def snapped_position(q, last):
    """The exact product, moved to a whole or half rank that is within q's rounding error."""
    exact = Fraction(float(q)) * last
    half = Fraction(int(2 * exact + Fraction(1, 2)), 2)
    slack = Fraction(float(np.spacing(q))) / 2 * last if 0 < q < 1 else 0
    return half if abs(exact - half) <= slack else exact
