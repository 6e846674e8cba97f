"""accumulate, which is `expand` that adds to the true rows instead of replacing them.

    accumulate(x[shape], mask[N], ends, source[M, R]) -> [shape]

`lengths` are the first axes of `x`, which the mask runs over. It has no kernel: it is a primitive
so that its lowering can see where `x` comes from.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from jaxmask._arguments import Shape, kind_of
from jaxmask._primitives.factory import Operator, aval_of, shared_zeros
from jaxmask._primitives.guard import after
from jaxmask._primitives.keys import keyed
from jaxmask._primitives.masks import WIDE_ROW, compact, expand, locate
from jaxmask._primitives.places import Places
from jaxmask._primitives.setting import Setting

# A scatter starts afresh for each batch item, which tells on fewer elements.
_WORTH_A_SCATTER = 1024


def _prefers_scatter(setting: Setting, x: jax.Array, size: int, width: int) -> bool:
    """On a GPU it would sort its updates, and wide rows gain more from fusing."""
    return (
        setting.platform == "cpu"
        and setting.may_call_kernels
        and x.size >= _WORTH_A_SCATTER
        and size > 0  # or nothing would read `ends`, and wait for its check
        and not (setting.origin == "fused" and width >= WIDE_ROW)
        and kind_of(x.dtype) != "b"
        and keyed(x).dtype == x.dtype
    )


def _accumulate_jnp(
    x: jax.Array,
    mask: jax.Array,
    ends: jax.Array,
    source: jax.Array,
    *,
    lengths: Shape,
    setting: Setting,
) -> list[jax.Array]:
    (size, width), options = source.shape, {"implementation": setting.implementation}
    if not _prefers_scatter(setting, x, size, width):
        [old] = compact(x, mask, ends, size=size, width=width, **options)
        return expand(x, mask, ends, old + source, shape=x.shape, **options)
    # x keeps its shape, so that it can be updated in place. The padding is past its first axis.
    [position] = locate(mask, ends, size=size, **options)
    parts: list[jax.Array] = []
    for length in reversed(lengths[1:]):
        position, part = jnp.divmod(position, length)
        parts.insert(0, part)
    coordinates = jnp.stack([position, *parts], -1)[:, None]
    return [Places(coordinates, x.shape, setting.implementation).write(x, source, "add")]


accumulate = Operator(
    "accumulate",
    batch_rank=lambda x, mask, *_, **__: mask.ndim - 1,
    results=lambda x, *_, **__: [(x.shape, x.dtype)],
    jnp_lowering=_accumulate_jnp,
    kernel="none",
)


@accumulate.def_jvp
def _accumulate_jvp(
    primals: Sequence[Any], tangents: Sequence[Any], *, lengths: Shape, **params: Any
) -> Any:
    (x, mask, ends, _), (x_dot, _, _, source_dot) = primals, tangents
    [out] = accumulate(*primals, lengths=lengths, **params)
    rest = mask, ends, ad.instantiate_zeros(source_dot)
    if isinstance(x_dot, ad.Zero):
        zeros = shared_zeros(mask.ndim - 1, (0,), out.dtype)
        [out_dot] = expand(zeros, *rest, shape=x.shape[mask.ndim - 1 :], **params)
    else:
        [out_dot] = accumulate(x_dot, *rest, lengths=lengths, **params)
    # The tangent lacks the batch axes that only `x` has.
    return [out], [jnp.broadcast_to(out_dot, out.shape)]


@accumulate.def_transpose
def _accumulate_transpose(
    cotangents: Sequence[Any],
    x: Any,
    mask: Any,
    ends: Any,
    source: Any,
    *,
    implementation: Any,
    **_: Any,
) -> list[Any]:
    [cotangent], (size, width) = cotangents, aval_of(source).shape[-2:]
    x_bar = source_bar = None
    if ad.is_undefined_primal(x):
        counted = ends[..., -1] >= 0  # always, but a check is tied to `ends`
        x_bar = after(jnp.expand_dims(counted, range(counted.ndim, cotangent.ndim)), cotangent)
    if ad.is_undefined_primal(source):
        [source_bar] = compact(
            cotangent, mask, ends, size=size, width=width, implementation=implementation
        )
    return [x_bar, None, None, source_bar]
