"""Lowers a primitive to a custom call whose batch axes can be sharded."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from jaxmask._arguments import Shape
from jaxmask._primitives.setting import Setting, stacked_parts


def lower_kernel_call(
    ctx: Any,
    setting: Setting,
    target: str,
    operands: Sequence[ir.Value],
    *,
    batch: Shape,
    attributes: Mapping[str, Any],
    in_place: bool,
    separable: int | None,
) -> Any:
    partitioned = setting.partitioned
    avals, operands = list(ctx.avals_in), list(operands)
    for i, aval in enumerate(avals):
        own_batch, core = aval.shape[: len(batch)], aval.shape[len(batch) :]
        # The partitioner splits the leading axes of every operand, shared or not.
        if own_batch != batch and (partitioned or not shares_outer_axes_only(own_batch, batch)):
            avals[i] = aval.update(shape=batch + core)
            widen = mlir.lower_fun(jnp.broadcast_to, multiple_results=False)
            widen_ctx = ctx.replace(primitive=None, avals_in=[aval], avals_out=[avals[i]])
            [operands[i]] = widen(widen_ctx, operands[i], shape=avals[i].shape)

    # The stack is then left out of the program, which saves a pass and its memory.
    if separable is not None and (parts := stacked_parts(operands[separable])):
        part = avals[separable] = avals[separable].update(shape=(*avals[separable].shape[:-1], 1))
        kind = ir.RankedTensorType.get(part.shape, parts[0].type.element_type)
        operands[separable], *others = (stablehlo.reshape(kind, own) for own in parts)
        operands += others
        avals += [part] * len(others)

    # XLA copies an aliased operand that is still needed. The kernel does that faster, as it goes.
    aliased = in_place and avals[0].shape == ctx.avals_out[0].shape and setting.origin != "kept"
    sharding = _sharding_attributes(batch, avals, ctx.avals_out) if partitioned else None
    rule = jax.ffi.ffi_lowering(
        target, operand_output_aliases={0: 0} if aliased else None, extra_attributes=sharding
    )
    return rule(ctx.replace(avals_in=avals), *operands, **attributes)


def shares_outer_axes_only(own_batch: Shape, batch: Shape) -> bool:
    """Kernels can address an operand whose own axes are adjacent (Batch::View in handler.h)."""
    is_own = (own == size for own, size in zip(own_batch, batch, strict=True) if size != 1)
    return sum(own for own, _ in itertools.groupby(is_own)) <= 1


def _sharding_attributes(
    batch: Shape, avals_in: Sequence[Any], avals_out: Sequence[Any]
) -> dict[str, ir.Attribute]:
    """Tells the partitioner that batch axes split freely, and that core axes do not."""
    sizes = list(batch)

    def name(factor: int) -> str:
        return chr(ord("i") + factor) if factor < 18 else f"z_{factor - 17}"

    def describe(aval: Any) -> str:
        core = range(len(sizes), len(sizes) + aval.ndim - len(batch))
        sizes.extend(aval.shape[len(batch) :])
        return f"[{', '.join(map(name, [*range(len(batch)), *core]))}]"

    mapping = f"({', '.join(map(describe, avals_in))})->({', '.join(map(describe, avals_out))})"
    factors = ", ".join(f"{name(factor)}={size}" for factor, size in enumerate(sizes))
    cores = ", ".join(map(name, range(len(batch), len(sizes))))
    rule = f"#sdy.op_sharding_rule<{mapping} {{{factors}}} need_replication={{{cores}}}, custom>"
    return {
        "mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": str(len(batch))}),
        "sdy.sharding_rule": ir.Attribute.parse(rule),
    }
