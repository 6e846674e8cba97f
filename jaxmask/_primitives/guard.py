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

from jaxmask._arguments import widened
from jaxmask._primitives.factory import vary_alike, varying_axes
from jaxmask._primitives.setting import Setting

# A GPU copies this much to the host in less time than it takes to launch a reduction.
_COPIED_BYTES = 32 << 10


def guard(
    failures: jax.Array, message: str, *numbers: jax.Array, error: type[Exception] = ValueError
) -> jax.Array:
    """Fails if any entry of `failures` is not zero, and otherwise returns a scalar True.

    A guard whose result is unused is removed, so pass the result to `after`.

    Args:
        failures: bools, or counts.
        message: starts with the public function's name, and has one `{}` for each number.
            `{count}` stands for the sum of `failures`; inside `shard_map`, the worst shard's.
        *numbers: broadcast to `failures`. The message shows those of one failing entry.
        error: ValueError or IndexError, which an eager call raises.
    """
    operands = jnp.broadcast_arrays(failures, *map(_printable, numbers))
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


def _abstract_eval(failures: ShapedArray, *_: ShapedArray, **__: Any) -> ShapedArray:
    return ShapedArray((), np.dtype(bool), sharding=failures.sharding.update(spec=PartitionSpec()))


def _batch(
    axis_data: Any, operands: Sequence[jax.Array], axes: Sequence[Any], **params: Any
) -> tuple[jax.Array, None]:
    if any(axis is not None for axis in axes):
        operands = [
            batching.bdim_at_front(operand, axis, axis_data.size)
            for operand, axis in zip(operands, axes, strict=True)
        ]
    return _guard_p.bind(*vary_alike(operands), **params), None


def _mesh_axes(failures: jax.Array) -> tuple[Any, ...]:
    """The manual axes along which the outcome may differ."""
    # With check_vma=False nothing is known to vary, not even the axis index, so anything may.
    return tuple(
        axis
        for axis in jax.sharding.get_abstract_mesh().manual_axes
        if axis in varying_axes(failures) or axis not in varying_axes(lax.axis_index(axis))
    )


def _agree(failures: jax.Array, numbers: Sequence[jax.Array], counted: bool) -> list[jax.Array]:
    """Scalars that all devices share: the failures, then the greatest failing entry's numbers."""
    mesh_axes = _mesh_axes(failures)
    if failures.ndim == 0 and not mesh_axes:
        return [failures, *numbers]

    def greatest(values: jax.Array, among: Any = None) -> jax.Array:
        is_float = jnp.issubdtype(values.dtype, jnp.floating)
        lowest = np.array(-np.inf if is_float else jnp.iinfo(values.dtype).min, values.dtype)
        return lax.pmax(jnp.max(values, where=among, initial=lowest), mesh_axes)

    failed, counts = failures.astype(bool), widened(failures, np.int32)
    worst = jnp.max(counts, initial=0)  # which a sum that wraps around cannot hide
    agreed = [greatest(jnp.maximum(worst, counts.sum(dtype=counts.dtype)) if counted else worst)]
    for number in numbers:
        agreed.append(greatest(number, failed))
        failed &= number == agreed[-1]
    return agreed


def _raise_on_host(count: Any, *numbers: np.ndarray, message: str, index_error: bool) -> None:
    code = "OUT_OF_RANGE" if index_error else "INVALID_ARGUMENT"
    raise ValueError(f"{code}: {message.format(*numbers, count=int(count))}")


def _lower(ctx: Any, *operands: Any, **params: Any) -> Any:
    setting = Setting.of(ctx, operands[0])
    if setting.exported:
        name = params["message"].partition(":")[0]
        raise ValueError(
            f"{name} checks its data, and an exported module cannot raise. Export inside "
            '`with jaxmask.default_mode("drop"):`, or pass mode="drop".'
        )
    kernels, passed = setting.kernels, jax.ShapeDtypeStruct((), bool)

    def check(failures: jax.Array, *numbers: jax.Array) -> list[jax.Array]:
        operands = [failures, *numbers]
        # On one device the handler scans the entries itself, sooner than XLA reduces them.
        is_alone = not (setting.partitioned or _mesh_axes(failures))
        is_near = setting.platform == "cpu" or failures.nbytes <= _COPIED_BYTES
        if kernels is None or not (is_alone and is_near):
            operands = _agree(failures, numbers, counted="{count}" in params["message"])
        if kernels is None:
            fail = functools.partial(_raise_on_host, **params)
            failed = operands[0].astype(bool)
            return [
                lax.cond(failed, lambda: jax.pure_callback(fail, passed, *operands), lambda: True)
            ]
        # The side effect keeps the check of a call whose result is empty. The partitioner refuses
        # to replicate one.
        call = jax.ffi.ffi_call(
            kernels.target("guard"), [passed], has_side_effect=not setting.partitioned
        )
        return list(call(*operands, **params))

    return mlir.lower_fun(check)(ctx, *operands)


_guard_p = Primitive("jaxmask_guard")
_guard_p.def_impl(functools.partial(xla.apply_primitive, _guard_p))
_guard_p.def_abstract_eval(_abstract_eval)
batching.fancy_primitive_batchers[_guard_p] = _batch
mlir.register_lowering(_guard_p, _lower, cacheable=False)
