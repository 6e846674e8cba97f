"""Lowers a primitive to a custom call whose batch axes can be sharded."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.mlir import ir
from jax.interpreters import mlir

from jaxmask._arguments import Shape


def is_export(ctx: mlir.LoweringRuleContext) -> bool:
    return ctx.module_context.lowering_parameters.for_export


def platform_of(ctx: mlir.LoweringRuleContext) -> str:
    """Only an export has several, and it runs no kernels."""
    return (ctx.platforms or ctx.module_context.platforms)[0]


def is_partitioned(ctx: mlir.LoweringRuleContext) -> bool:
    """Whether the compiler may split this operation among devices."""
    context = ctx.module_context.axis_context
    if isinstance(context, mlir.SPMDAxisContext):
        sizes = context.mesh.shape
        return any(size > 1 for axis, size in sizes.items() if axis not in context.manual_axes)
    return context.num_devices > 1


def lower_kernel_call(
    ctx: Any,
    target: str,
    operands: Sequence[ir.Value],
    *,
    batch: Shape,
    attributes: Mapping[str, Any],
    in_place: bool,
) -> Any:
    partitioned = is_partitioned(ctx)
    avals, operands = list(ctx.avals_in), list(operands)
    for i, aval in enumerate(avals):
        own_batch, core = aval.shape[: len(batch)], aval.shape[len(batch) :]
        # The partitioner splits the leading axes of every operand, shared or not.
        if own_batch != batch and (partitioned or not _shares_outer_axes_only(own_batch, batch)):
            avals[i] = aval.update(shape=batch + core)
            widen = mlir.lower_fun(jnp.broadcast_to, multiple_results=False)
            widen_ctx = ctx.replace(primitive=None, avals_in=[aval], avals_out=[avals[i]])
            [operands[i]] = widen(widen_ctx, operands[i], shape=avals[i].shape)

    # XLA copies an aliased operand that is still needed. The kernel does that faster, as it goes.
    aliased = in_place and avals[0].shape == ctx.avals_out[0].shape and not _is_kept(operands[0])
    sharding = _sharding_attributes(batch, avals, ctx.avals_out) if partitioned else None
    rule = jax.ffi.ffi_lowering(
        target, operand_output_aliases={0: 0} if aliased else None, extra_attributes=sharding
    )
    return rule(ctx.replace(avals_in=avals), *operands, **attributes)


def _shares_outer_axes_only(own_batch: Shape, batch: Shape) -> bool:
    """Kernels can address an operand whose own axes are adjacent (Batch::View in handler.h)."""
    is_own = (own == size for own, size in zip(own_batch, batch, strict=True) if size != 1)
    return sum(own for own, _ in itertools.groupby(is_own)) <= 1


def _is_kept(value: Any) -> bool:
    """Whether a value is an argument of the program that was not donated."""
    if not isinstance(value.owner, ir.Block):
        return False
    function: Any = value.owner.owner.attributes
    if "sym_name" not in function or function["sym_name"].value != "main":
        return False
    if "arg_attrs" not in function:
        return True
    attributes = function["arg_attrs"][ir.BlockArgument(value).arg_number]
    return "tf.aliasing_output" not in attributes and "jax.buffer_donor" not in attributes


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
