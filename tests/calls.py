"""One call of every public function, row by row, for tests that hold for all of them.

Each takes (jm, x, mask, indices): floats and bools of shape [..., N], and integers in [1, N) of
shape [..., M] with M < N. A mask has at most M trues a row. The first result is a float array, if
there is one at all.
"""

import jax
import jax.numpy as jnp
import numpy as np

import jaxmask

N, M = 40, 6


def operands(rng, *batch):
    x = rng.standard_normal((*batch, N), np.float32)
    mask = rng.permuted(np.broadcast_to(np.arange(N) < M, x.shape), axis=-1)
    return x, mask, rng.integers(1, N, (*batch, M), np.int32)


def _first(x):
    return 2 * jaxmask.at(x)[..., :M].get()  # unlike a plain slice, it takes an explicit sharding


def _quantized(jm, x, mask, indices):
    q = jaxmask.masked_fill(jm.quantize(x, abs(x).max(-1, keepdims=True) / 100), mask, 0.5)
    return jaxmask.dequantize(jm.index_put(q, (..., 3), 1.0))


def _at(jm, x, index):
    options = jm.scatter.keywords
    return lambda method, *values, **more: getattr(jaxmask.at(x)[index], method)(
        *values, **options, **more
    )


# These treat leading axes as a batch by themselves.
ROW_WISE = {
    "masked_fill": lambda jm, x, m, i: jaxmask.masked_fill(x, m, -1),
    "kthvalue": lambda jm, x, m, i: jm.kthvalue(x, i[..., 0]),
    "median": lambda jm, x, m, i: jm.median(x, -1, where=m),
    "nanmedian": lambda jm, x, m, i: jm.nanmedian(x, -1, method="linear"),
    "quantile": lambda jm, x, m, i: jm.quantile(x, 0.3, -1),
    "nanquantile": lambda jm, x, m, i: jm.nanquantile(x, 0.8, -1, method="nearest"),
    "topk": lambda jm, x, m, i: jm.topk(x, 3),
    "topk_mask": lambda jm, x, m, i: jnp.where(jm.topk_mask(x, i[..., 0]), x, 0),
    "scatter": lambda jm, x, m, i: jm.scatter(
        x, np.array([1, 1, 0, 7, 1, 2]), _first(x), axis=-1, reduce="mean"
    ),
    "scatter_along_axis": lambda jm, x, m, i: jm.scatter_along_axis(
        x, i, _first(x), -1, reduce="add"
    ),
    "scatter_set": lambda jm, x, m, i: jm.scatter_along_axis(x, i, _first(x), -1),
    "scatter_max": lambda jm, x, m, i: jm.scatter_along_axis(x, i, _first(x), -1, reduce="max"),
    "scatter_multiply": lambda jm, x, m, i: jm.scatter_along_axis(
        x, i, _first(x), -1, reduce="multiply"
    ),
    "take_labels": lambda jm, x, m, i: jm.take_labels(x, i[..., 0]),
    "cross_entropy": lambda jm, x, m, i: jm.sparse_softmax_cross_entropy(x, i[..., 0]),
    "at_columns": lambda jm, x, m, i: _at(jm, x, (..., np.arange(N) < M))("add", _first(x)),
    "at_get_columns": lambda jm, x, m, i: _at(jm, x, (..., np.array([3, 3, 0])))("get"),
    "quantized": _quantized,
}

# These take one row, and are batched with vmap.
ONE_ROW = {
    "masked_scatter": lambda jm, x, m, i: jm.masked_scatter(x, m, _first(x)),
    "masked_select": lambda jm, x, m, i: jm.masked_select(x, m, size=M),
    "nonzero": lambda jm, x, m, i: _first(x) * jm.nonzero(m, size=M)[0].astype(x.dtype),
    "scatter_nd": lambda jm, x, m, i: jm.scatter_nd(x, i[:, None], _first(x), reduce="subtract"),
    "count_invalid": lambda jm, x, m, i: (
        x * jaxmask.count_invalid_indices(i, (9,), axis=0).astype(x.dtype)
    ),
    "index_put": lambda jm, x, m, i: jm.index_put(x, m, _first(x)),
    "index_add": lambda jm, x, m, i: jm.index_put(
        jnp.outer(x, jnp.ones(32, x.dtype)), m, _first(x)[:, None], accumulate=True
    )[:, 0],
    "at_part": lambda jm, x, m, i: _at(jm, jnp.outer(x, _first(x)), (i, slice(1, 4)))("add", 2).sum(
        1
    ),
    "at_get_part": lambda jm, x, m, i: _at(jm, jnp.outer(x, _first(x)), (i, slice(1, 4)))(
        "get"
    ).sum(1),
    "at_get": lambda jm, x, m, i: _at(jm, x, i)("get"),
}

NAMES = [*ROW_WISE, *ONE_ROW]


def batched(name, jm, with_vmap=False):
    """The call on operands with one leading axis."""
    call = lambda *arguments: {**ROW_WISE, **ONE_ROW}[name](jm, *arguments)
    return jax.vmap(call) if with_vmap or name in ONE_ROW else call


def with_gradient(function):
    """Gives the results, then the gradient of the first one's sum of squares for `x`."""

    def both(x, *rest):
        first = lambda x: jax.tree.leaves(function(x, *rest))[0]
        return [*jax.tree.leaves(function(x, *rest)), jax.grad(lambda x: (first(x) ** 2).sum())(x)]

    return both
