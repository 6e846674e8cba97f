"""Where in a program an operator is lowered, which decides the fastest way to do it."""

import dataclasses
import math
from typing import Any, Literal

from jax.extend.mlir import ir
from jax.interpreters import mlir

from jaxmask._kernels import Kernels, kernels_for
from jaxmask._options import Implementation

# "kept" is an argument of the program that was not donated. "fused" need never be in memory, if
# what reads it is XLA's own code. Anything else is "stored", and may be overwritten.
type Origin = Literal["kept", "fused", "stored"]

# XLA writes the results of these to memory, whatever reads them.
_STORING_OPS = {
    "all_gather", "all_reduce", "all_to_all", "case", "collective_permute", "composite", "constant",
    "convolution", "custom_call", "dot_general", "dynamic_update_slice", "fft", "if",
    "optimization_barrier", "reduce", "reduce_scatter", "reduce_window", "scatter", "sort", "while",
}  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Setting:
    platform: str
    exported: bool
    partitioned: bool  # the compiler may split the operation among devices
    kernels: Kernels | None  # the platform's
    origin: Origin  # of the first operand
    implementation: Implementation | None  # as asked for, so also for what a lowering calls

    @classmethod
    def of(
        cls, ctx: Any, first: ir.Value, implementation: Implementation | None = None
    ) -> "Setting":
        module = ctx.module_context
        # Only an export has several platforms, and it runs no kernels.
        platform = (ctx.platforms or module.platforms)[0]
        return cls(
            platform,
            module.lowering_parameters.for_export,
            _is_partitioned(module.axis_context),
            kernels_for(platform),
            _origin(first, module.symbol_table),
            implementation,
        )

    @property
    def may_call_kernels(self) -> bool:
        return self.kernels is not None and not self.exported and self.implementation != "jnp"


def _is_partitioned(context: Any) -> bool:
    if isinstance(context, mlir.SPMDAxisContext):
        sizes = context.mesh.shape
        return any(size > 1 for axis, size in sizes.items() if axis not in context.manual_axes)
    return context.num_devices > 1


def _origin(value: Any, functions: Any) -> Origin:
    callers: list[Any] = []  # the calls that led into the function that holds `value`
    while True:
        if isinstance(value.owner, ir.Block):
            number = ir.BlockArgument(value).arg_number
            if not callers:
                return "kept" if _is_kept(value.owner.owner.attributes, number) else "stored"
            value = callers.pop().operands[number]
            continue
        operation = value.owner.operation
        dialect, _, name = operation.name.partition(".")
        if _only_reshapes(operation):
            value = operation.operands[0]
        elif name == "call":
            body = functions[operation.attributes["callee"].value].regions[0].blocks[0].operations
            value = body[len(body) - 1].operands[ir.OpResult(value).result_number]
            callers.append(operation)
        else:
            return "fused" if dialect == "stablehlo" and name not in _STORING_OPS else "stored"


def stacked_parts(stack: Any) -> list[ir.Value]:
    """The arrays that were stacked to make the last axis, or none."""
    value = stack
    while not isinstance(value.owner, ir.Block):
        operation = value.owner.operation
        if operation.name == "stablehlo.concatenate":
            parts = list(operation.operands)
            is_stack = len(parts) == stack.type.shape[-1] == value.type.shape[-1]
            return parts if is_stack and all(p.type.shape[-1] == 1 for p in parts) else []
        if not _only_reshapes(operation):
            break
        value = operation.operands[0]
    return []


def _only_reshapes(operation: Any) -> bool:
    if operation.name != "stablehlo.broadcast_in_dim":
        return operation.name == "stablehlo.reshape"
    axes = list(operation.attributes["broadcast_dimensions"])
    before, after = (math.prod(v.type.shape) for v in (operation.operands[0], operation.result))
    return before == after and axes == sorted(axes)


def _is_kept(function: Any, argument: int) -> bool:
    if "sym_name" not in function or function["sym_name"].value != "main":
        return False
    if "arg_attrs" not in function:
        return True
    attributes = function["arg_attrs"][argument]
    return "tf.aliasing_output" not in attributes and "jax.buffer_donor" not in attributes
