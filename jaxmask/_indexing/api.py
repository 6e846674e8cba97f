"""index_put and at."""

import itertools
from typing import Any, TypedDict, Unpack, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec
from jax.typing import ArrayLike

from jaxmask import _arguments as arguments
from jaxmask._checked_places import check_reduction
from jaxmask._dispatch import compiled, like_first, spec_of
from jaxmask._indexing.chain import integer_steps
from jaxmask._indexing.plan import ALL, Integers, Mask, Plan, parse
from jaxmask._indexing.steps import Filled, Masked
from jaxmask._options import Implementation, Mode, resolve_mode
from jaxmask._primitives.quantize import encode
from jaxmask._quantized import QuantizedArray, as_real_values
from jaxmask._rows import Fill, RowMask, as_padding, concrete_count


@overload
def index_put(
    x: QuantizedArray,
    indices: Any,
    values: ArrayLike,
    *,
    accumulate: bool = ...,
    mode: Mode | None = ...,
    implementation: Implementation | None = ...,
) -> QuantizedArray: ...
@overload
def index_put(
    x: ArrayLike,
    indices: Any,
    values: ArrayLike,
    *,
    accumulate: bool = ...,
    mode: Mode | None = ...,
    implementation: Implementation | None = ...,
) -> jax.Array: ...
def index_put(
    x: Any,
    indices: Any,
    values: ArrayLike,
    *,
    accumulate: bool = False,
    mode: Mode | None = None,
    implementation: Implementation | None = None,
) -> Any:
    """NumPy's `x[indices] = values` as a new array, also with a traced mask.

    Args:
        x: the array to update. A `QuantizedArray` quantizes `values` with its own parameters.
        indices: any mix of integers, slices, None, `...`, integer arrays and bool arrays. One mask
            may be traced, beside anything but other arrays. Of duplicates, the last wins.
        values: broadcasts to the selection, and is converted to `x`'s dtype. Along a mask's axis
            it has length 1, or exactly as many entries as the mask has trues.
        accumulate: add instead, duplicates too, as `np.add.at` does.
        mode: with `"drop"`, bad indices, surplus values and trues without a value are skipped.
        implementation: `"ffi"`, `"jnp"`, or None for the faster one.

    Returns:
        An array like `x`.

    Raises:
        IndexError: if an index is out of range, or does not fit `x`'s shape.
        ValueError: if `values` does not broadcast, or its length is not the mask's count.

    Examples:
        >>> x = jnp.array([1, -2, 3, -4])
        >>> jax.jit(lambda x: jm.index_put(x, x < 0, jnp.array([20, 40])))(x)
        Array([ 1, 20,  3, 40], dtype=int32)
    """
    reduce = "add" if accumulate else "set"
    return _write("index_put", x, indices, values, reduce, mode, implementation)


@overload
def at(x: QuantizedArray) -> "Indexer[QuantizedArray]": ...
@overload
def at(x: ArrayLike) -> "Indexer[jax.Array]": ...
def at(x: Any) -> "Indexer[Any]":
    """Like `x.at`, but a mask may be traced, indices are checked, and the last duplicate wins.

    `at(x)[index]` has the methods `get`, `set`, `add`, `subtract`, `multiply`, `divide`, `min` and
    `max`. The index and the values are those of `index_put`.

    Examples:
        >>> x, mask = jnp.arange(4.0), jnp.array([True, False, False, True])
        >>> jm.at(x)[mask].add(jnp.array([10.0, 20.0]))
        Array([10.,  1.,  2., 23.], dtype=float32)
        >>> jm.at(x)[mask].get(size=3, fill_value=-1)
        Array([ 0.,  3., -1.], dtype=float32)
    """
    return Indexer(x)


class Indexer[Target: (jax.Array, QuantizedArray)]:
    """What `at(x)` returns."""

    def __init__(self, x: Any) -> None:
        self._x = x

    def __getitem__(self, index: Any) -> "Indexed[Target]":
        return Indexed(self._x, index)

    __iter__ = None  # or iterating would never end


class _Options(TypedDict, total=False):
    mode: Mode | None
    implementation: Implementation | None


class Indexed[Target: (jax.Array, QuantizedArray)]:
    """What `at(x)[index]` returns. Every method takes `mode` and `implementation`."""

    def __init__(self, x: Any, index: Any) -> None:
        self._x, self._index = x, index

    def get(
        self,
        *,
        size: int | None = None,
        fill_value: ArrayLike = 0,
        mode: Mode | None = None,
        implementation: Implementation | None = None,
    ) -> jax.Array:
        """The selection.

        Args:
            size: the length of a mask's axis. None gives the exact one, and needs a concrete mask.
            fill_value: a scalar that pads that axis, and stands for a dropped index.
            mode: with `"drop"`, trues beyond `size` are skipped, and a bad index gives the fill.
            implementation: `"ffi"`, `"jnp"`, or None for the faster one.
        """
        name, x = "at", self._x
        if isinstance(x, QuantizedArray):
            raise TypeError(
                f"{name}: get takes a plain array. Index `dequantize(x)` or `x.values`."
            )
        x, mode = arguments.as_array(name, "x", x), resolve_mode(name, mode)
        plan, arrays, unproven = parse(name, self._index, x.shape, mode)
        if size is not None and not plan.has_mask:
            raise ValueError(f"{name}: size pads the axis of a lone mask, and this index has none.")
        fits = size is None
        if size is None:
            size = concrete_count(name, _mask_of(arrays)) if plan.has_mask else 0
        fill = arguments.as_scalar_fill(name, fill_value, x.dtype)
        return _get(
            x,
            arrays,
            as_padding(fill, for_kernel=plan.has_mask),
            plan=plan,
            size=arguments.as_size(name, size),
            checks=(unproven, not fits),
            mode=mode if unproven or not fits else "drop",
            implementation=implementation,
        )

    def set(self, values: ArrayLike, **options: Unpack[_Options]) -> Target:
        """`x` with the selection replaced by `values`."""
        return _write("at", self._x, self._index, values, "set", **options)

    def add(self, values: ArrayLike, **options: Unpack[_Options]) -> Target:
        """`x` with `values` added to the selection, once for each duplicate."""
        return _write("at", self._x, self._index, values, "add", **options)

    def subtract(self, values: ArrayLike, **options: Unpack[_Options]) -> Target:
        """`x` with `values` subtracted from the selection."""
        return _write("at", self._x, self._index, values, "subtract", **options)

    def multiply(self, values: ArrayLike, **options: Unpack[_Options]) -> Target:
        """`x` with the selection multiplied by `values`."""
        return _write("at", self._x, self._index, values, "multiply", **options)

    def divide(self, values: ArrayLike, **options: Unpack[_Options]) -> Target:
        """`x` with the selection divided by `values`. Integers round toward zero."""
        return _write("at", self._x, self._index, values, "divide", **options)

    def min(self, values: ArrayLike, **options: Unpack[_Options]) -> Target:
        """`x` with the selection lowered to at most `values`."""
        return _write("at", self._x, self._index, values, "min", **options)

    def max(self, values: ArrayLike, **options: Unpack[_Options]) -> Target:
        """`x` with the selection raised to at least `values`."""
        return _write("at", self._x, self._index, values, "max", **options)


def _mask_of(arrays: list[Any]) -> Any:
    return next(array for array in arrays if array.dtype == bool)


def _mask_start(plan: Plan) -> int:
    """The mask's first axis, once scalars have removed theirs."""
    before = itertools.takewhile(lambda part: not isinstance(part, Mask), plan.axes)
    return sum(not isinstance(part, Integers) for part in before)


def _get_spec(x: jax.Array, *_: Any, plan: Plan, **__: Any) -> PartitionSpec:
    """Leading axes that stay whole keep their sharding."""
    whole = len(list(itertools.takewhile(lambda part: part == ALL, plan.axes)))
    kept = 0 if plan.in_front else min([whole, *plan.new_axes])
    return PartitionSpec(*spec_of(x)[:kept])


@compiled("at", _get_spec)
def _get(
    x: jax.Array,
    arrays: list[jax.Array],
    fill: Fill,
    *,
    plan: Plan,
    size: int,
    checks: tuple[bool, bool],
    mode: Any,
    implementation: Any,
) -> jax.Array:
    """`checks` says whether the integers, and the mask's count, can be wrong."""
    x = jnp.expand_dims(x, plan.added)
    own_mode = mode if checks[0] else "proven"
    steps = integer_steps(
        "at", plan, x.shape, arrays, reduce=None, mode=own_mode, implementation=implementation
    )
    for step in steps:
        x = step.read(x, fill)
    if plan.has_mask:
        mask, first = jnp.atleast_1d(_mask_of(arrays)), _mask_start(plan)
        rows = RowMask.of("at", mask, 1, implementation)
        if mode == "raise" and checks[1]:
            rows = rows.at_most(size, f"size is {size}. Pass a larger size", "entries")
        x = jnp.moveaxis(
            Masked(rows, mask.shape, first, size).read(x, fill), first, plan.block_start
        )
    return plan.to_result(x)


def _write(
    name: str,
    x: Any,
    index: Any,
    values: Any,
    reduce: str,
    mode: Any = None,
    implementation: Any = None,
) -> Any:
    is_quantized = isinstance(x, QuantizedArray)
    if is_quantized and reduce != "set":
        raise TypeError(
            f"{name}: a QuantizedArray can only be set; to {reduce} would round twice. Update "
            "`dequantize(x)`, and quantize the result."
        )
    array = x.values if is_quantized else arguments.as_array(name, "x", x)
    if is_quantized:
        values = as_real_values(name, "values", values)
    else:
        values = arguments.as_fill(name, "values", values, array.dtype, same_kind=reduce != "set")
    mode = resolve_mode(name, mode)
    plan, arrays, unproven = parse(name, index, array.shape, mode)
    miscounts = False
    if values.ndim > 0:
        plan.check_values(name, values.shape, arrays)
        miscounts = plan.has_mask and _may_miscount(name, plan, values.shape, _mask_of(arrays))
    out = _put(
        array,
        arrays,
        values,
        x if is_quantized else None,
        name=name,
        plan=plan,
        reduce=reduce,
        checks=(unproven, miscounts),
        mode=mode if unproven or miscounts else "drop",
        implementation=implementation,
    )
    return x.with_values(out) if is_quantized else out


def _may_miscount(name: str, plan: Plan, shape: tuple[int, ...], mask: Any) -> bool:
    from_end = len(plan.result_shape) - plan.result_shape.index(None)
    given = shape[-from_end] if from_end <= len(shape) else 1
    return given != 1 and not (isinstance(mask, np.ndarray) and concrete_count(name, mask) == given)


@compiled(None, like_first)
def _put(
    x: jax.Array,
    arrays: list[jax.Array],
    values: jax.Array,
    quantized: QuantizedArray | None,
    *,
    name: str,
    plan: Plan,
    reduce: str,
    checks: tuple[bool, bool],
    mode: Any,
    implementation: Any,
) -> jax.Array:
    """`quantized` is what `x` holds the integers of, if anything."""
    check_reduction(name, x.dtype, reduce)
    views, values = [jnp.expand_dims(x, plan.added)], plan.to_selection(values)
    own_mode = mode if checks[0] else "proven"
    steps = integer_steps(
        name,
        plan,
        views[0].shape,
        arrays,
        reduce=reduce,
        mode=own_mode,
        implementation=implementation,
    )
    for step in steps if plan.has_mask else steps[:-1]:
        views.append(step.read(views[-1]))

    if plan.has_mask:
        mask, first = jnp.atleast_1d(_mask_of(arrays)), _mask_start(plan)
        values = jnp.moveaxis(values, plan.block_start, first)
        if (size := values.shape[first]) == 1:
            values = jnp.expand_dims(values, range(first, first + mask.ndim - 1))
            steps.append(Filled(mask, first, values.ndim))
        else:
            rows = RowMask.of(name, mask, 1, implementation)
            if mode == "raise" and checks[1]:
                rows = rows.exactly(
                    size,
                    f"{name}: the mask has {{}} trues, but values has {size} entries along its "
                    'axis. If the values are padded, pass mode="drop".',
                )
            steps.append(Masked(rows, mask.shape, first, size))

    if quantized is not None:
        parameters = quantized.scale, quantized.zero_point
        picked = [jnp.expand_dims(arguments.at_rank(p, x.ndim), plan.added) for p in parameters]
        for step in steps:
            picked = list(map(step.pick, picked))
        values = encode(
            values, picked[0], picked[1], x.dtype, "jnp" if implementation == "jnp" else None
        )
    values = values.astype(x.dtype)
    for step, view in zip(reversed(steps), reversed(views), strict=True):
        values, reduce = step.write(view, values, reduce), "set"
    return values.reshape(x.shape)
