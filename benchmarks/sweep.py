"""Random cases: every public function, at any size, called in each way that users do."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

from benchmarks.workload import Case, Function, Workload
from benchmarks.workloads import indexing, labels, masks, order, scatter

WAYS = ["eager", "jit", "vmap", "grad", "larger jit"]
BATCH = 4


def _between(rng: Generator, low: float, high: float) -> int:
    """Every order of magnitude is as likely as any other."""
    return round(math.exp(rng.uniform(math.log(low), math.log(max(low, high)))))


def _pick(rng: Generator, *choices: Any) -> Any:
    return choices[rng.integers(len(choices))]


def _calls(rng: Generator, size: int, dtype: str) -> dict[str, tuple[Function, dict[str, Any]]]:
    """Each function's workload, with arguments for about `size` elements."""
    width = _pick(rng, 1, _between(rng, 2, min(4096, size / 8)))
    rows = size // width
    length = _pick(rng, size, *(_between(rng, 3, size) for _ in range(3)))
    matrix = size // length, length
    inner = _between(rng, 1, matrix[0])
    density = {"density": _between(rng, 1, 1000) / 1000}
    masked = {"rows": rows, "width": width, **density, "run": _pick(rng, 1, _between(rng, 2, 1000))}
    typed, floats = {"dtype": dtype}, {"dtype": dtype if "float" in dtype else "float32"}
    # The peers' long bfloat16 sums are too far off to compare.
    summed = {"dtype": dtype if dtype != "bfloat16" or size < 10**4 else "float32"}
    slots, k = _between(rng, 2, 2 * rows), _between(rng, 1, min(length, 1000))
    shape, axis = _pick(
        rng, (matrix, 1), (matrix[::-1], 0), ((matrix[0] // inner, length, inner), 1)
    )
    reduce = _pick(rng, "set", "add", "add", "max", "mean")
    updates = {
        "slots": max(slots, rows) if reduce == "set" else slots,
        "count": rows,
        "width": width,
    }
    updates |= {"reduce": reduce, "pattern": _pick(rng, "uniform", "Zipf", "sorted")}
    distinct = matrix[0], min(length, 2**23)  # a row of floats with no ties
    classes = {"rows": matrix[0], "classes": length}
    return {
        "masked_scatter": (masks.masked_scatter, masked | typed),
        "masked_select": (masks.masked_select, masked | typed),
        "nonzero": (masks.nonzero, {"shape": _pick(rng, size, matrix), **density}),
        "masked_fill": (
            masks.masked_fill,
            {"shape": matrix, "mask_shape": _pick(rng, matrix, length), **typed},
        ),
        "median": (order.median, {"shape": shape, "axis": axis, **typed}),
        "nanmedian": (
            order.masked_median,
            {"rows": matrix[0], "length": length, "skip_nan": _pick(rng, True, False)},
        ),
        "kthvalue": (order.kthvalue, {"shape": distinct}),
        "quantile": (order.quantile, {"shape": matrix, "count": _between(rng, 1, min(length, 30))}),
        "nanquantile": (order.nanquantile, {"shape": matrix}),
        "topk": (order.topk, {"shape": distinct, "k": k}),
        "topk_mask": (order.topk_mask, {"shape": distinct, "k": k}),
        "scatter": (scatter.scatter, updates | {"add": summed, "mean": {}}.get(reduce, typed)),
        "scatter_nd": (
            scatter.scatter_nd,
            {"shape": matrix, "count": _between(rng, 10, size), **summed},
        ),
        "scatter_along_axis": (
            scatter.along_axis,
            {"shape": shape, "axis": axis, "count": k, **summed},
        ),
        "count_invalid_indices": (scatter.count_invalid, {"count": size}),
        "take_labels": (labels.take_labels, classes | typed),
        "cross_entropy": (labels.cross_entropy, classes | floats),
        "at[mask].set": (indexing.set_by_mask, masked | typed),
        "at[:, mask].set": (
            indexing.set_columns_by_mask,
            {"rows": matrix[0], "length": length, **density},
        ),
        "at[mask].add": (indexing.add_by_mask, masked),
        "at[integers].get": (
            indexing.get_by_integers,
            {"rows": slots, "count": rows, "width": width},
        ),
        "index_put": (
            indexing.put_by_integers,
            {"lengths": (rows,), "count": _between(rng, 1, rows), "width": width, **typed},
        ),
        "index_put of pairs": (
            indexing.put_by_integers,
            {"lengths": matrix, "count": _between(rng, 1, math.prod(matrix)), **typed},
        ),
        "at[pairs].get": (
            indexing.get_by_pairs,
            {"shape": matrix, "count": _between(rng, 1, size)},
        ),
        "at[integers, slice]": (
            indexing.part_of_rows,
            {
                "shape": matrix,
                "count": inner,
                "start": int(rng.integers(1, length)),
                "method": _pick(rng, "get", "set", "add"),
            },
        ),
        "quantize": (indexing.quantize, {"shape": matrix}),
        "dequantize": (indexing.dequantize, {"shape": matrix}),
        "quantized masked_fill": (indexing.quantized_fill, {"shape": matrix}),
    }


def _gradient(function: Function, argument: int) -> Function:
    def squares(*arguments: jax.Array) -> jax.Array:
        return jnp.square(jax.tree.leaves(function(*arguments))[0]).sum()

    return jax.grad(squares, argument)


def _surrounded(function: Function) -> Function:
    """Between two steps that XLA could fuse with plain JAX, and cannot fuse with a kernel."""
    return lambda x, *rest: jax.tree.map(lambda out: out + out, function(x + x, *rest))


def _called(way: str, work: Workload) -> Workload:
    if way in ("eager", "jit"):
        return dataclasses.replace(work, eager=way == "eager")
    wrap: Function = _surrounded
    if way == "vmap":
        stacked = [np.stack([argument] * BATCH) for argument in work.arguments]
        work = dataclasses.replace(work, arguments=stacked, moved_bytes=BATCH * work.moved_bytes)
        wrap = jax.vmap
    elif way == "grad" and work.differentiable is not None:
        wrap = functools.partial(_gradient, argument=work.differentiable)
        work = dataclasses.replace(work, tolerance=max(30 * work.tolerance, 1e-3))
    idioms = list(map(wrap, work.plain_jax))
    return dataclasses.replace(work, ours=wrap(work.ours), plain_jax=idioms, numpy=None, torch=None)


def draw(seed: int, count: int, largest: float) -> list[Case]:
    """Where a function has no gradient, "grad" stands for "larger jit"."""
    rng, cases = np.random.default_rng(seed), []
    for i in range(count):
        way = _pick(rng, *WAYS)
        dtypes = (
            ["float32"] if way == "grad" else ["float32", "bfloat16", "int8", "int32", "float64"]
        )
        size = _between(rng, 100, largest / (BATCH if way == "vmap" else 1))
        calls = _calls(rng, size, _pick(rng, "float32", *dtypes))
        name, (build, options) = list(calls.items())[i % len(calls)]
        described = ", ".join(f"{key}={value}" for key, value in options.items())
        work = functools.partial(_build, way, build, options)
        cases.append(Case(f"{name}, {way}: {described}", work))
    return cases


def _build(way: str, build: Function, options: dict[str, Any], rng: Generator) -> Workload:
    return _called(way, build(rng, **options))


def control(case: Case) -> Case:
    """The case with plain JAX in place of jaxmask, so that any gap is the machine's noise."""

    def build(rng: Generator) -> Workload:
        work = case.build(rng)
        idiom = [*work.plain_jax, work.ours][0]
        twin = lambda *arguments: idiom(*arguments)  # compiled apart
        return dataclasses.replace(work, ours=twin, plain_jax=[idiom], numpy=None, torch=None)

    return dataclasses.replace(case, build=build)
