"""count, locate, and the pair expand and compact, each of which is the other's transpose.

    count(mask[N])                                -> ends[T]
    expand(x[shape], mask[N], ends, source[M, R]) -> [shape]
    compact(x[shape], mask[N], ends)              -> [size, R]
    locate(mask[N], ends)                         -> [size]

`ends` holds the number of trues up to the end of each tile of the mask, so its last entry is their
total. It is computed once and serves the check, the kernel and the gradient's kernel. A guard tied
to it therefore also fires when only a gradient is asked for.

Both see `x` as [N, R]. It keeps the user's shape, so that XLA can make it in place.

expand gives the i-th true row `source[i]` while i < M. An empty `x` stands for zeros.

compact packs the first `size` true rows, and locate their positions. compact pads with zeros, or
with the element whose bytes are `padding`, if a row is one real element. locate pads with the
integer `padding`, which is N by default.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.interpreters import ad

from jaxmask._arguments import Shape, is_static
from jaxmask._primitives.factory import Operator, aval_of, shared_zeros
from jaxmask._primitives.setting import Setting

TILE = 4096  # must equal kMaskTile in ffi/common/masks.h

# From this many elements on, XLA's gather of a row is vector code, and pays for finding the row.
WIDE_ROW = 32
# What a gather spends on each row, in elements that a kernel moves.
_GATHER_OVERHEAD = 8
# From this size on, a result gains more from the kernel's huge pages than from fusing.
_HUGE_BYTES = 32 << 20
# XLA ranks a shared mask once, and the kernels do for each item. That tells from this many items
# on, in all and for each mask, if they have no more elements than these.
_MANY_ITEMS, _ITEMS_A_MASK = 256, 16
_TINY_EXPANDED, _TINY_COMPACTED, _TINY_FUSED = 24, 64, 256
# A CUDA kernel spends a whole block on each item, whether or not the mask is shared.
_TINY_ON_GPU = 256


def _tiles(length: int) -> int:
    return max(-(-length // TILE), 1) if is_static(length) else 1


def _count_jnp(mask: jax.Array, *, dtype: Any) -> list[jax.Array]:
    tiles = _tiles(mask.size)
    if tiles == 1:
        return [jnp.sum(mask, dtype=dtype, keepdims=True)]
    tiled = jnp.pad(mask, (0, tiles * TILE - mask.size)).reshape(tiles, TILE)
    return [jnp.cumsum(jnp.sum(tiled, 1, dtype=dtype))]


def _rank_trues(mask: jax.Array, ends: jax.Array, limit: int) -> tuple[jax.Array, jax.Array]:
    """Each position's rank among the trues, and whether it is a true of rank below `limit`."""
    ranks = jnp.cumsum(mask, dtype=ends.dtype) - 1
    limit = jax.core.min_dim(limit, mask.size)
    return ranks, mask & (ranks < jnp.minimum(ends[-1], jnp.asarray(limit, ends.dtype)))


def _take_rows(rows: jax.Array, positions: jax.Array) -> jax.Array:
    """`rows[positions]`, with any row at all where a position is out of range."""
    if rows.shape[0] == 0:
        return jnp.zeros((positions.size, rows.shape[1]), rows.dtype)
    return rows.at[positions].get(mode="clip", wrap_negative_indices=False)


def _expand_jnp(
    x: jax.Array,
    mask: jax.Array,
    ends: jax.Array,
    source: jax.Array,
    *,
    shape: Shape,
    setting: Setting,
) -> list[jax.Array]:
    if setting.may_call_kernels and source.shape[1] > 1:  # many times faster than XLA's cumsum
        count = min(len(source), mask.size)
        numbers, zeros = lax.iota(ends.dtype, count)[:, None] + 1, jnp.zeros(0, ends.dtype)
        ranks = expand(zeros, mask, ends, numbers, shape=mask.shape, implementation=None)[0] - 1
        chosen = ranks >= 0
    else:
        ranks, chosen = _rank_trues(mask, ends, source.shape[0])
    old = jnp.zeros((), x.dtype) if x.size == 0 else x.reshape(mask.size, source.shape[1])
    return [jnp.where(chosen[:, None], _take_rows(source, ranks), old).reshape(shape)]


def _or_length(padding: int | None, mask: Any) -> int:
    return mask.shape[-1] if padding is None else padding


def _locate_jnp(
    mask: jax.Array, ends: jax.Array, *, size: int, padding: int | None = None
) -> list[jax.Array]:
    ranks, chosen = _rank_trues(mask, ends, size)
    # The others go to a spare place. IREE does not drop a write that is out of range.
    padded = jnp.full(size + 1, _or_length(padding, mask), ends.dtype)
    places = jnp.where(chosen, ranks, jnp.asarray(size, ends.dtype))
    return [padded.at[places].set(lax.iota(ends.dtype, mask.size), mode="promise_in_bounds")[:size]]


def _compact_jnp(
    x: jax.Array,
    mask: jax.Array,
    ends: jax.Array,
    *,
    size: int,
    width: int,
    setting: Setting,
    padding: bytes = b"",
) -> list[jax.Array]:
    [positions] = locate(mask, ends, size=size, implementation=setting.implementation)
    filled = lax.iota(ends.dtype, size) < ends[-1]
    rows = _take_rows(x.reshape(mask.size, width), positions)
    fill = np.frombuffer(padding, x.dtype)[0] if padding else jnp.zeros((), x.dtype)
    return [jnp.where(filled[:, None], rows, fill)]


def _wastes_blocks(data: Any, mask: Any, item_size: int) -> bool:
    items = math.prod(map(max, data.shape, mask.shape[:-1]))
    return item_size <= _TINY_ON_GPU and items >= _MANY_ITEMS


def _repeats_ranking(data: Any, mask: Any, item_size: int, tiny: int) -> bool:
    items = max(_MANY_ITEMS, _ITEMS_A_MASK * math.prod(mask.shape[:-1]))
    return item_size <= tiny and data.size >= items * item_size


def _prefers_mask_kernel(setting: Setting, mask: Any, *_: Any, **__: Any) -> bool:
    return setting.platform == "cpu" or not _wastes_blocks(mask, mask, mask.shape[-1])


def _prefers_expand_kernel(
    setting: Setting, x: Any, mask: Any, ends: Any, source: Any, *, shape: Shape
) -> bool:
    """A select and a gather join the pass that makes `x`, and the one that reads the result."""
    data, item_size = x if x.size else source, math.prod(shape)
    if setting.platform != "cpu":
        return not _wastes_blocks(data, mask, item_size)
    is_huge = item_size * math.prod(mask.shape[:-1]) * x.dtype.itemsize >= _HUGE_BYTES
    fuses = setting.origin == "fused" if x.size else not is_huge
    if fuses and source.shape[-1] >= WIDE_ROW:
        return False
    tiny = _TINY_FUSED if fuses and x.size else _TINY_EXPANDED
    return not _repeats_ranking(data, mask, item_size, tiny)


def _prefers_compact_kernel(
    setting: Setting, x: Any, mask: Any, ends: Any, *, size: int, width: int, **_: Any
) -> bool:
    """A gather fuses with what makes `x`, which then skips all the other rows."""
    length = mask.shape[-1]
    is_huge = x.size * x.dtype.itemsize * size >= length * _HUGE_BYTES
    if (
        setting.origin == "fused"
        and size * (width + _GATHER_OVERHEAD) <= length * width
        and not is_huge
    ):
        return False
    if setting.platform != "cpu":
        return not _wastes_blocks(x, mask, length * width)
    return not _repeats_ranking(x, mask, length * width, _TINY_COMPACTED)


count = Operator(
    "count",
    batch_rank=lambda mask, **_: mask.ndim - 1,
    results=lambda mask, *, dtype: [((_tiles(mask.size),), dtype)],
    jnp_lowering=_count_jnp,
    prefers_kernel=_prefers_mask_kernel,
)
expand = Operator(
    "expand",
    batch_rank=lambda x, mask, *_, **__: mask.ndim - 1,
    results=lambda x, mask, ends, source, *, shape: [(shape, x.dtype)],
    jnp_lowering=_expand_jnp,
    prefers_kernel=_prefers_expand_kernel,
    in_place=True,
)
compact = Operator(
    "compact",
    batch_rank=lambda x, mask, ends, **_: mask.ndim - 1,
    results=lambda x, mask, ends, *, size, width, **_: [((size, width), x.dtype)],
    jnp_lowering=_compact_jnp,
    attributes=lambda *_, padding=b"", **__: {
        "padding": np.int64(int.from_bytes(padding, "little", signed=True))
    },
    prefers_kernel=_prefers_compact_kernel,
)
locate = Operator(
    "locate",
    batch_rank=lambda mask, ends, **_: mask.ndim - 1,
    results=lambda mask, ends, *, size, **_: [((size,), ends.dtype)],
    jnp_lowering=_locate_jnp,
    attributes=lambda mask, _, *, padding=None, **__: {
        "padding": np.int64(_or_length(padding, mask))
    },
    prefers_kernel=_prefers_mask_kernel,
)


@expand.def_jvp
def _expand_jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
    (_, mask, ends, _), (x_dot, _, _, source_dot) = primals, tangents
    [out] = expand(*primals, **params)
    if isinstance(x_dot, ad.Zero):
        x_dot = shared_zeros(mask.ndim - 1, (0,), out.dtype)
    [out_dot] = expand(x_dot, mask, ends, ad.instantiate_zeros(source_dot), **params)
    # The tangent lacks the batch axes that only `x` has.
    return [out], [jnp.broadcast_to(out_dot, out.shape)]


@expand.def_transpose
def _expand_transpose(
    cotangents: Sequence[Any],
    x: Any,
    mask: Any,
    ends: Any,
    source: Any,
    shape: Shape,
    **params: Any,
) -> list[Any]:
    [cotangent] = cotangents
    size, width = aval_of(source).shape[-2:]
    x_bar = source_bar = None
    if ad.is_undefined_primal(x) and x.aval.size != 0:
        zeros = shared_zeros(mask.ndim - 1, (size, width), cotangent.dtype)
        [x_bar] = expand(cotangent, mask, ends, zeros, shape=shape, **params)
    if ad.is_undefined_primal(source):
        [source_bar] = compact(cotangent, mask, ends, size=size, width=width, **params)
    return [x_bar, None, None, source_bar]


@compact.def_jvp
def _compact_jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
    return compact(*primals, **params), compact(
        tangents[0], *primals[1:], **params | {"padding": b""}
    )


@compact.def_transpose
def _compact_transpose(
    cotangents: Sequence[Any], x: Any, mask: Any, ends: Any, *, implementation: Any, **_: Any
) -> list[Any]:
    [cotangent] = cotangents
    zeros = shared_zeros(mask.ndim - 1, (0,), cotangent.dtype)
    shape = x.aval.shape[mask.ndim - 1 :]
    return [
        *expand(zeros, mask, ends, cotangent, shape=shape, implementation=implementation),
        None,
        None,
    ]
