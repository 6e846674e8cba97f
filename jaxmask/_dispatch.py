"""How the body of a public function is run: jitted, sharded, and with eager errors on time."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from jaxmask._options import check_implementation, resolve_mode

# Given a body's arguments, the result's sharding over explicit mesh axes.
type SpecRule = Callable[..., PartitionSpec]

# Bodies are inlined while tracing, so that a lowering can see where its operands come from.
# `inline=True` is too late for that.
_INLINE = jax.Inline.JAX_EARLY

_GUARD_ERROR = re.compile(r"(INVALID_ARGUMENT|OUT_OF_RANGE): .*?jaxmask\.(\w[^\n]*)", re.DOTALL)


def spec_of(array: jax.Array) -> tuple[Any, ...]:
    """The explicit mesh axes of each of an array's axes."""
    spec = tuple(jax.typeof(array).sharding.spec)
    return spec + (None,) * (array.ndim - len(spec))


def replicated(*_: Any, **__: Any) -> PartitionSpec:
    return PartitionSpec()


def like_first(x: jax.Array, *_: Any, **__: Any) -> PartitionSpec:
    return PartitionSpec(*spec_of(x))


def like_broadcast(*arrays: jax.Array) -> PartitionSpec:
    """The sharding of the first sharded array, at the rank of the arrays' broadcast."""
    spec = next((spec for spec in map(spec_of, arrays) if any(spec)), ())
    return PartitionSpec(*(None,) * (max(a.ndim for a in arrays) - len(spec)), *spec)


def compiled[**Arguments, Result](
    name: str | None, out_spec: SpecRule
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Decorates a body whose positional arguments are arrays and whose keywords are static.

    The keywords `mode` and `implementation` are checked here, and the body sees the resolved mode.

    Args:
        name: the public function, for errors. None if a keyword `name` holds it.
        out_spec: the result's sharding under explicit mesh axes.
    """

    def decorate(body: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        parameters = inspect.signature(body).parameters.values()
        static = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
        jitted = jax.jit(_on_auto_axes(body, out_spec), static_argnames=static, inline=_INLINE)

        @functools.wraps(body)
        def call(*arrays: Any, **options: Any) -> Result:
            caller = name or options["name"]
            check_implementation(caller, options.get("implementation"))
            if "mode" in options:
                options["mode"] = resolve_mode(caller, options["mode"])
                if options["mode"] == "raise":
                    return _call_and_wait(jitted, arrays, options)
            return jitted(*arrays, **options)

        return call

    return decorate


def _on_auto_axes[Result](body: Callable[..., Result], out_spec: SpecRule) -> Callable[..., Result]:
    """Leaves explicit mesh axes to the compiler inside the body, which reshapes freely."""

    @functools.wraps(body)
    def wrapped(*arrays: Any, **options: Any) -> Result:
        meshes = [jax.sharding.get_abstract_mesh()]
        meshes += [jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(arrays)]
        mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
        if mesh is None:
            return body(*arrays, **options)
        return jax.sharding.auto_axes(
            functools.partial(body, **options),
            axes=mesh.explicit_axes,
            out_sharding=NamedSharding(mesh, out_spec(*arrays, **options)),
        )(*arrays)

    return wrapped


def _call_and_wait[Result](jitted: Callable[..., Result], arrays: Any, options: Any) -> Result:
    """Makes a failed check of an eager call a ValueError or IndexError at that call."""
    try:
        result = jitted(*arrays, **options)
        first: Any = result[0] if isinstance(result, tuple) else result
        if not isinstance(first, jax.core.Tracer):
            first.block_until_ready()
        return result
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        failure = _GUARD_ERROR.search(str(error))
        if failure is None:
            raise
        raise (IndexError if failure[1] == "OUT_OF_RANGE" else ValueError)(failure[2]) from None
