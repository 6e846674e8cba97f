"""The primitive behind `mode="raise"`, and the only one that can fail.

It stands apart from the kernels because a handler that fails on one shard leaves the others waiting
at their next collective. The guard first agrees on the outcome across the batch and the devices,
and then fails on all of them.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir, xla
from jax.sharding import PartitionSpec

from jaxmask._kernels import kernels_for
from jaxmask._primitives.factory import vary_alike, varying_axes
from jaxmask._primitives.kernel_call import is_export, is_partitioned, platform_of


def guard(
    failed: jax.Array, message: str, *numbers: jax.Array, error: type[Exception] = ValueError
) -> jax.Array:
    """Fails if any entry of `failed` is true, and otherwise returns a scalar True.

    A guard whose result is unused is removed, so pass the result to `after`.

    Args:
        failed: a bool array.
        message: starts with the public function's name, and has one `{}` for each number.
        *numbers: broadcast to `failed`. The message shows those of one failing entry.
        error: ValueError or IndexError, which an eager call raises.
    """
    operands = jnp.broadcast_arrays(failed, *map(_printable, numbers))
    return _guard_p.bind(
        *vary_alike(operands), message=f"jaxmask.{message}", index_error=error is IndexError
    )


def after(passed: jax.Array, value: jax.Array) -> jax.Array:
    """`value`, made to depend on a guard. Tie an operand that the gradient needs too."""
    return jnp.where(passed, value, jnp.zeros((), value.dtype))


def _printable(number: jax.Array) -> jax.Array:
    number = lax.stop_gradient(number)
    if number.dtype.itemsize >= 4:
        return number
    return number.astype(np.float32 if jnp.issubdtype(number.dtype, jnp.floating) else np.int32)


def _abstract_eval(failed: ShapedArray, *_: ShapedArray, **__: Any) -> ShapedArray:
    return ShapedArray((), np.dtype(bool), sharding=failed.sharding.update(spec=PartitionSpec()))


def _batch(
    axis_data: Any, operands: Sequence[jax.Array], axes: Sequence[Any], **params: Any
) -> tuple[jax.Array, None]:
    if any(axis is not None for axis in axes):
        operands = [
            batching.bdim_at_front(operand, axis, axis_data.size)
            for operand, axis in zip(operands, axes, strict=True)
        ]
    return _guard_p.bind(*vary_alike(operands), **params), None


def _agree(failed: jax.Array, numbers: Sequence[jax.Array]) -> list[jax.Array]:
    """Whether anything failed on any device, then the numbers of the greatest failing entry."""
    # With check_vma=False nothing is known to vary, not even the axis index, so anything may.
    mesh_axes = tuple(
        axis
        for axis in jax.sharding.get_abstract_mesh().manual_axes
        if axis in varying_axes(failed) or axis not in varying_axes(lax.axis_index(axis))
    )
    if failed.ndim == 0 and not mesh_axes:
        return [failed, *numbers]

    def greatest(values: jax.Array, among: Any) -> jax.Array:
        is_float = jnp.issubdtype(values.dtype, jnp.floating)
        lowest = np.array(-np.inf if is_float else jnp.iinfo(values.dtype).min, values.dtype)
        return lax.pmax(jnp.max(values, where=among, initial=lowest), mesh_axes)

    agreed = [greatest(failed.astype(np.int32), None) > 0]
    for number in numbers:
        agreed.append(greatest(number, failed))
        failed &= number == agreed[-1]
    return agreed


def _raise_on_host(*numbers: np.ndarray, message: str, index_error: bool) -> None:
    code = "OUT_OF_RANGE" if index_error else "INVALID_ARGUMENT"
    raise ValueError(f"{code}: {message.format(*numbers)}")


def _lower(ctx: Any, *operands: Any, **params: Any) -> Any:
    if is_export(ctx):
        name = params["message"].partition(":")[0]
        raise ValueError(
            f"{name} checks its data, and an exported module cannot raise. Export inside "
            '`with jaxmask.default_mode("drop"):`, or pass mode="drop".'
        )
    kernels = kernels_for(platform_of(ctx))
    passed = jax.ShapeDtypeStruct((), bool)

    def check(failed: jax.Array, *numbers: jax.Array) -> list[jax.Array]:
        failed, *agreed = _agree(failed, numbers)
        if kernels is None:
            fail = functools.partial(_raise_on_host, **params)
            return [
                lax.cond(failed, lambda: jax.pure_callback(fail, passed, *agreed), lambda: True)
            ]
        # The side effect keeps the check of a call whose result is empty. The partitioner refuses
        # to replicate one.
        call = jax.ffi.ffi_call(
            kernels.target("guard"), [passed], has_side_effect=not is_partitioned(ctx)
        )
        return list(call(failed, *agreed, **params))

    return mlir.lower_fun(check)(ctx, *operands)


_guard_p = Primitive("jaxmask_guard")
_guard_p.def_impl(functools.partial(xla.apply_primitive, _guard_p))
_guard_p.def_abstract_eval(_abstract_eval)
batching.fancy_primitive_batchers[_guard_p] = _batch
mlir.register_lowering(_guard_p, _lower, cacheable=False)
