"""What every primitive shares: impl, abstract eval, batching and the choice of lowering.

All operands have the same number of leading batch axes, followed by their own core axes. A batch
axis of size 1 is shared, so `vmap` over masks does not copy the source.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla
from jax.sharding import PartitionSpec

from jaxmask._arguments import Shape, computed_in
from jaxmask._kernels import Kernels
from jaxmask._options import Implementation
from jaxmask._primitives.kernel_call import lower_kernel_call
from jaxmask._primitives.setting import Setting


class Operator:
    """A JAX primitive with a kernel of the same name and a jnp lowering.

    Calling it binds the primitive and returns a list of results. Every call passes the keyword
    `implementation`; the functions below get the other keywords.

    Args:
        name: the handler's name in ffi/handlers.
        batch_rank: the number of batch axes, given the operands.
        results: from the operands' core shapes and dtypes to those of the results.
        jnp_lowering: computes the results of one batch item. If it has the keyword `setting`,
            it gets the `Setting`.
        attributes: the handler's attributes, given the operands' types.
        prefers_kernel: whether `implementation=None` should run the kernel, given the `Setting`
            and the operands' types.
        in_place: whether the kernel can write its first result over its first operand. Pass that
            operand in the user's own shape: XLA copies a buffer that is reshaped on the way.
        separable: the number of an operand that the handler also takes as one array for each entry
            of its last axis: the first in the operand's place, and the others after all operands.
        kernel: "none" if the jnp lowering serves every `implementation`. "optional" if `"ffi"`
            is no error where the kernel cannot run, because it asks for another operator's.
    """

    def __init__(
        self,
        name: str,
        *,
        batch_rank: Callable[..., int],
        results: Callable[..., Sequence[tuple[Shape, Any]]],
        jnp_lowering: Callable[..., Sequence[jax.Array]],
        attributes: Callable[..., Mapping[str, Any]] = lambda *_, **__: {},
        prefers_kernel: Callable[..., bool] = lambda *_, **__: True,
        in_place: bool = False,
        separable: int | None = None,
        kernel: Literal["required", "optional", "none"] = "required",
    ) -> None:
        self.name = name
        self._batch_rank = batch_rank
        self._results = results
        self._jnp_lowering = jnp_lowering
        self._attributes = attributes
        self._prefers_kernel = prefers_kernel
        self._in_place = in_place
        self._separable = separable
        self._kernel = kernel

        self.primitive = primitive = Primitive(f"jaxmask_{name}")
        primitive.multiple_results = True
        primitive.def_impl(functools.partial(xla.apply_primitive, primitive))
        primitive.def_abstract_eval(self._abstract_eval)
        batching.fancy_primitive_batchers[primitive] = self.batch
        # Not cacheable: the `Setting` has where an operand comes from.
        mlir.register_lowering(primitive, self._lower, cacheable=False)

    def __call__(self, *operands: jax.Array, **params: Any) -> list[jax.Array]:
        return self.primitive.bind(*vary_alike(operands), **params)

    def def_jvp(self, rule: Callable[..., Any]) -> None:
        ad.primitive_jvps[self.primitive] = rule

    def differentiate_as_jnp(self) -> None:
        """For what only second derivatives differentiate: the JVP is that of the jnp lowering."""

        def rule(primals: Any, tangents: Any, *, implementation: Any, **params: Any) -> Any:
            moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

            def lowering(*moved: jax.Array) -> list[jax.Array]:
                operands = dict(enumerate(primals)) | dict(zip(moving, moved, strict=True))
                return list(self._map_jnp_lowering(*operands.values(), **params))

            outs, dots = jax.jvp(
                lowering, [primals[i] for i in moving], [tangents[i] for i in moving]
            )
            return outs, [ad.Zero(jax.typeof(d)) if d.dtype == jax.float0 else d for d in dots]

        self.def_jvp(rule)

    def def_transpose(self, rule: Callable[..., Any]) -> None:
        """`rule` may return cotangents for the whole batch; shared axes are summed here."""

        def transpose(cotangents: Sequence[Any], *operands: Any, **params: Any) -> list[Any]:
            if all(isinstance(cotangent, ad.Zero) for cotangent in cotangents):
                return [None] * len(operands)
            return [
                _sum_to(cotangent, operand.aval) if cotangent is not None else None
                for cotangent, operand in zip(
                    rule(cotangents, *operands, **params), operands, strict=True
                )
            ]

        ad.primitive_transposes[self.primitive] = transpose

    def _batch_shape(self, avals: Sequence[Any], params: Mapping[str, Any]) -> Shape:
        batch_rank = self._batch_rank(*avals, **params)
        return jnp.broadcast_shapes(*(aval.shape[:batch_rank] for aval in avals))

    def _abstract_eval(
        self, *avals: ShapedArray, implementation: Implementation | None, **params: Any
    ) -> list[ShapedArray]:
        batch = self._batch_shape(avals, params)
        cores = [jax.ShapeDtypeStruct(aval.shape[len(batch) :], aval.dtype) for aval in avals]
        # Operators run on automatic mesh axes, so only the mesh and the varying axes carry over.
        like = next((aval for aval in avals if not aval.sharding.mesh.empty), avals[0])
        sharding = like.sharding.update(spec=PartitionSpec())
        return [
            like.update(shape=(*batch, *shape), dtype=dtype, weak_type=False, sharding=sharding)
            for shape, dtype in self._results(*cores, **params)
        ]

    def batch(
        self, axis_data: Any, operands: Sequence[jax.Array], axes: Sequence[Any], **params: Any
    ) -> tuple[list[jax.Array], list[int | None]]:
        if all(axis is None for axis in axes):
            results = self(*operands, **params)
            return results, [None] * len(results)
        fronted = [
            lax.expand_dims(operand, [0]) if axis is None else jnp.moveaxis(operand, axis, 0)
            for operand, axis in zip(operands, axes, strict=True)
        ]
        results = self(*fronted, **params)
        return results, [0] * len(results)

    def _lower(
        self,
        ctx: mlir.LoweringRuleContext,
        *operands: Any,
        implementation: Implementation | None,
        **params: Any,
    ) -> Any:
        setting = Setting.of(ctx, operands[0], implementation)
        kernels = self._choose_kernels(setting, ctx, params)
        if kernels is None:
            if "setting" in inspect.signature(self._jnp_lowering).parameters:
                params["setting"] = setting
            return mlir.lower_fun(self._map_jnp_lowering)(ctx, *operands, **params)
        return lower_kernel_call(
            ctx,
            setting,
            kernels.target(self.name),
            operands,
            batch=self._batch_shape(ctx.avals_in, params),
            attributes=self._attributes(*ctx.avals_in, **params),
            in_place=self._in_place,
            separable=self._separable,
        )

    def _choose_kernels(
        self, setting: Setting, ctx: Any, params: Mapping[str, Any]
    ) -> Kernels | None:
        implementation, platform, kernels = (
            setting.implementation,
            setting.platform,
            setting.kernels,
        )
        if implementation == "jnp" or self._kernel == "none":
            return None
        avals = [*ctx.avals_in, *ctx.avals_out]
        packed = [a.dtype for a in avals if jax.dtypes.itemsize_bits(a.dtype) < 8]
        if setting.exported:
            obstacle = "an exported module is plain StableHLO"
        elif kernels is None and platform == "cuda":
            obstacle = "jaxmask was built without CUDA (reinstall it with JAXMASK_CUDA=ON)"
        elif kernels is None:
            obstacle = f"there are no kernels for {platform}"
        elif packed:
            obstacle = f"there are no kernels for {packed[0]}"
        elif implementation == "ffi" or self._prefers_kernel(setting, *ctx.avals_in, **params):
            return kernels
        else:
            return None
        if implementation == "ffi" and self._kernel == "required":
            raise ValueError(
                f"jaxmask cannot use implementation='ffi' here: {obstacle}. Pass "
                "implementation=None or 'jnp'."
            )
        return None

    def _map_jnp_lowering(self, *operands: jax.Array, **params: Any) -> Sequence[jax.Array]:
        batch = self._batch_shape(operands, params)
        if not batch:
            return self._jnp_lowering(*operands, **params)
        axes = [0 if operand.shape[0] == batch[0] else None for operand in operands]
        items = [o if axis == 0 else o[0] for o, axis in zip(operands, axes, strict=True)]
        return jax.vmap(functools.partial(self._map_jnp_lowering, **params), axes)(*items)


def aval_of(operand: Any) -> ShapedArray:
    """The type of an operand of a transpose rule, whether it is known or not."""
    return operand.aval if ad.is_undefined_primal(operand) else jax.typeof(operand)


def varying_axes(array: Any) -> frozenset[Any]:
    return jax.typeof(array).manual_axis_type.varying


def shared_zeros(batch_rank: int, shape: Shape, dtype: Any) -> jax.Array:
    """An operand that is the same zeros for the whole batch."""
    return jnp.zeros((1,) * batch_rank + shape, dtype)


def vary_alike(operands: Sequence[jax.Array]) -> list[jax.Array]:
    """Inside `shard_map`, makes every operand vary over the mesh axes that any of them does."""
    union = frozenset().union(*map(varying_axes, operands))
    return [
        lax.pcast(operand, tuple(sorted(missing)), to="varying")
        if (missing := union - varying_axes(operand))
        else operand
        for operand in operands
    ]


def _sum_to(cotangent: jax.Array, aval: ShapedArray) -> jax.Array:
    shared = [axis for axis, size in enumerate(aval.shape) if size != cotangent.shape[axis]]
    if not shared:
        return cotangent
    total = jnp.sum(cotangent, shared, computed_in(cotangent.dtype), keepdims=True)
    return total.astype(cotangent.dtype)
