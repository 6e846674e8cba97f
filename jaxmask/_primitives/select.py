"""select, which finds elements by rank; tally, which counts those that have one; and mark.

    select(x[N..., R], where[N..., R], ranks[K, R or 1]) -> values[K, R], indices[K, R]
    tally(x[N..., R], where[N..., R])                    -> counts[R]
    mark(x[N..., 1], where[N..., 1], value[], index[])   -> [N...]

Each of the R columns is a row of prod(N) > 0 elements, in the order of a stable sort by their
keys. `where` is empty if every element is present. Ranks count from 0. One outside [0, prod(N))
gives NaN or 0, and that length as its index; any other must be below the number present.

select's parameters:
    largest: reverses the keys, but not the order of ties.
    propagate_nan: a row's first NaN answers every rank.
    leading: promises that the ranks are 0, 1, 2 ... and that `where` is empty.
    index_dtype: the dtype of `ranks`, or None to leave the indices out.

tally counts the elements that are present and not NaN. Its `x` holds floats or bools.

mark is true at the present elements that rank at or before an answer of select.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad, batching
from jax.interpreters import partial_eval as pe

from jaxmask._arguments import kind_of
from jaxmask._primitives.factory import Operator
from jaxmask._primitives.keys import top_bits
from jaxmask._primitives.places import Places
from jaxmask._primitives.select_jnp import at_or_before, select_jnp
from jaxmask._primitives.setting import Setting

# For tests: makes the kernels take the paths that otherwise need adversarial data.
worst_case = jax.make_user_context(False)

# The CUDA kernels make passes for every few ranks, and order a top-k by comparing all pairs.
# Beyond these counts, XLA's sort is the better tool.
_CUDA_RANKS = 32
_CUDA_LEADING = 512
# The CPU kernels that mark and count start afresh for each row. On this many rows, XLA's loop is
# faster if they are no longer than these.
_MANY_ROWS = 256
_SHORT_MARKED, _SHORT_COUNTED = 127, 32


def _results(x: Any, where: Any, ranks: Any, *, index_dtype: Any, **_: Any) -> list[Any]:
    shape = (ranks.shape[0], x.shape[-1])
    return [(shape, x.dtype)] + ([] if index_dtype is None else [(shape, index_dtype)])


def _key_attributes(x: Any, *_: Any, **flags: bool) -> dict[str, Any]:
    return {"top": np.int64(top_bits(x.dtype)), "is_unsigned": kind_of(x.dtype) == "u", **flags}


def _attributes(x: Any, *_: Any, index_dtype: Any, **flags: bool) -> dict[str, Any]:
    return _key_attributes(x, worst_case=worst_case.value, **flags)


def _prefers_kernel(
    setting: Setting, x: Any, where: Any, ranks: Any, leading: bool, **_: Any
) -> bool:
    return setting.platform == "cpu" or ranks.shape[-2] <= (
        _CUDA_LEADING if leading else _CUDA_RANKS
    )


select = Operator(
    "select",
    batch_rank=lambda x, where, ranks, **_: ranks.ndim - 2,
    results=_results,
    jnp_lowering=select_jnp,
    attributes=_attributes,
    prefers_kernel=_prefers_kernel,
)


@select.def_jvp
def _select_jvp(
    primals: Sequence[Any], tangents: Sequence[Any], *, index_dtype: Any, **params: Any
) -> Any:
    x, _, ranks = primals
    values, indices = select(*primals, index_dtype=ranks.dtype, **params)
    batch = x.shape[: ranks.ndim - 2]
    rows = tangents[0].reshape(*batch, math.prod(x.shape[len(batch) : -1]), x.shape[-1])
    values_dot = Places(indices[..., None], rows.shape[-2:], params["implementation"]).read(rows)
    if index_dtype is None:
        return [values], [values_dot]
    return [values, indices], [values_dot, ad.Zero(jax.typeof(indices).to_tangent_aval())]


def _select_batch(
    axis_data: Any, operands: Sequence[jax.Array], axes: Sequence[Any], **params: Any
) -> Any:
    """If only the ranks are mapped, they join the others of their row and share its passes."""
    x, where, ranks = operands
    if axes[0] is not None or axes[1] is not None or axes[2] is None:
        return select.batch(axis_data, operands, axes, **params)
    ranks = jnp.moveaxis(ranks, axes[2], -3)
    *batch, size, slots, columns = ranks.shape
    results = select(x, where, ranks.reshape(*batch, size * slots, columns), **params)
    unfolded = [r.reshape(*r.shape[:-2], size, slots, r.shape[-1]) for r in results]
    return unfolded, [len(batch)] * len(results)


def _drop_unused_indices(used: list[bool], *context: Any) -> tuple[list[bool], Any]:
    equation = context[-1]  # what comes before it depends on the JAX version
    if used == [True, False]:
        params = {**equation.params, "index_dtype": None}
        equation = equation.replace(outvars=equation.outvars[:1], params=params)
    return [any(used)] * len(equation.invars), equation if any(used) else None


batching.fancy_primitive_batchers[select.primitive] = _select_batch
pe.dce_rules[select.primitive] = _drop_unused_indices


def _tally_jnp(x: jax.Array, where: jax.Array, *, dtype: Any, **_: Any) -> list[jax.Array]:
    counted = ~jnp.isnan(x) & where if where.shape == x.shape else ~jnp.isnan(x)
    return [jnp.sum(counted, range(x.ndim - 1), dtype)]


def _pays_on_rows(setting: Setting, x: Any, core_rank: int, short: int) -> bool:
    """On a GPU, XLA's loops and reductions run at the memory's speed, and fuse."""
    size = math.prod(x.shape[-core_rank:])
    return setting.platform == "cpu" and (size > short or x.size < _MANY_ROWS * size)


tally = Operator(
    "tally",
    batch_rank=lambda x, where, *, core_rank, **_: x.ndim - core_rank,
    results=lambda x, where, *, dtype, **_: [(x.shape[-1:], dtype)],
    jnp_lowering=_tally_jnp,
    attributes=lambda x, where, **_: {"top": np.int64(top_bits(x.dtype))},
    prefers_kernel=lambda setting, x, where, *, core_rank, **_: _pays_on_rows(
        setting, x, core_rank, _SHORT_COUNTED
    ),
)


def _mark_jnp(x: jax.Array, where: jax.Array, *cut: jax.Array, largest: bool) -> list[jax.Array]:
    marked = at_or_before(x[..., 0], tuple(range(x.ndim - 1)), *cut, largest=largest)
    return [marked & where[..., 0] if where.shape == x.shape else marked]


mark = Operator(
    "mark",
    batch_rank=lambda x, where, value, index, **_: value.ndim,
    results=lambda x, *_, **__: [(x.shape[:-1], np.dtype(bool))],
    jnp_lowering=_mark_jnp,
    attributes=_key_attributes,
    prefers_kernel=lambda setting, x, where, value, *_, **__: _pays_on_rows(
        setting, x, x.ndim - value.ndim, _SHORT_MARKED
    ),
)
