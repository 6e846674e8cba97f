"""index_put, at, and quantized arrays."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

import jaxmask as jm
from benchmarks.workload import Function, Workload, flags, values
from benchmarks.workloads import masks
from benchmarks.workloads.scatter import indices

SCALE = 0.125


def set_by_mask(
    rng: Generator,
    rows: int,
    width: int = 1,
    dtype: str = "float32",
    density: float = 0.5,
    run: int = 1,
) -> Workload:
    scatter = masks.masked_scatter(rng, rows, width, dtype, density, run)
    x, mask, given = scatter.arguments
    # One value goes to any number of trues.
    idioms = [lambda x, mask, v: jnp.where(mask, v, x)] if len(given) == 1 else scatter.plain_jax

    def without_flat_mask(peer: Any) -> Any:
        return peer and (lambda x, mask, v, _: peer(x, mask, v))

    # Each contender gets the mask in its own shape, since an eager reshape is a call too.
    return dataclasses.replace(
        scatter,
        arguments=[x, mask, given, mask.ravel()],
        ours=lambda x, _, v, flat: jm.at(x)[flat].set(v),
        plain_jax=list(map(without_flat_mask, idioms)),
        numpy=without_flat_mask(scatter.numpy),
        torch=without_flat_mask(scatter.torch),
    )


def set_columns_by_mask(rng: Generator, rows: int, length: int, density: float = 0.5) -> Workload:
    x, mask = values(rng, (rows, length)), flags(rng, length, density)
    mask[0] = True
    given = values(rng, (rows, int(mask.sum())))

    def assign(x: Any, mask: Any, given: Any) -> Any:
        x[:, mask] = given
        return x

    return Workload(
        [x, mask, given],
        lambda x, mask, v: jm.at(x)[:, mask].set(v),
        [
            lambda x, mask, v: jnp.where(
                mask, jnp.take(v, jnp.cumsum(mask) - 1, 1, mode="clip"), x
            ),
            lambda x, mask, v: x.at[:, masks.positions(mask, v.shape[1])].set(v),
        ],
        2 * x.nbytes + given.nbytes,
        lambda x, *rest: assign(x.copy(), *rest),
        lambda x, *rest: assign(x.clone(), *rest),
        differentiable=2,
    )


def add_by_mask(
    rng: Generator, rows: int, width: int, density: float = 0.5, run: int = 1
) -> Workload:
    x, mask, given = masks.masked_scatter(rng, rows, width, "float32", density, run).arguments
    return Workload(
        [x, mask.ravel(), given],
        lambda x, mask, v: jm.at(x)[mask].add(v),
        [
            lambda x, mask, v: x.at[masks.positions(mask, len(v))].add(v),
            lambda x, mask, v: x + masks.scatter_by_cumsum(jnp.zeros_like(x), mask, v),
        ],
        2 * x.nbytes + given.nbytes,
        torch=lambda x, mask, v: x.index_add(0, mask.nonzero()[:, 0], v),
        differentiable=2,
    )


def put_by_integers(
    rng: Generator, lengths: Any, count: int, width: int = 1, dtype: str = "float32"
) -> Workload:
    row = () if width == 1 else (width,)
    x, given = values(rng, (*lengths, *row), dtype), values(rng, (count, *row), dtype)
    index = np.unravel_index(indices(rng, math.prod(lengths), count, "distinct"), lengths)
    return Workload(
        [x, given, *(part.astype(np.int32) for part in index)],
        lambda x, v, *index: jm.index_put(x, index, v),
        [lambda x, v, *index: x.at[index].set(v)],
        2 * x.nbytes + given.nbytes,
        torch=lambda x, v, *index: x.index_put(index, v),
        differentiable=1,
    )


def get_by_integers(rng: Generator, rows: int, count: int, width: int = 1) -> Workload:
    x, index = values(rng, (rows, width)), indices(rng, rows, count)
    return Workload(
        [x, index],
        lambda x, index: jm.at(x)[index].get(),
        [lambda x, index: x[index]],
        8 * count * width,
    )


def get_by_pairs(rng: Generator, shape: Any, count: int) -> Workload:
    x, index = values(rng, shape), [indices(rng, length, count) for length in shape]
    ours = lambda x, *index: jm.at(x)[index].get()
    return Workload([x, *index], ours, [lambda x, *index: x[index]], 16 * count)


def part_of_rows(rng: Generator, shape: Any, count: int, start: int, method: str) -> Workload:
    x, index = values(rng, shape), indices(rng, shape[0], count, "distinct")
    given = [] if method == "get" else [values(rng, (count, shape[1] - start))]
    return Workload(
        [x, index, *given],
        lambda x, index, *v: getattr(jm.at(x)[index, start:], method)(*v),
        [lambda x, index, *v: getattr(x.at[index, start:], method)(*v)],
        8 * count * (shape[1] - start) + (2 * x.nbytes if given else 0),
    )


def _rounded(x: jax.Array, scale: Any) -> jax.Array:
    return jnp.clip(jnp.round(x * (1 / scale)), -128, 127).astype(jnp.int8)


def quantize(rng: Generator, shape: Any) -> Workload:
    x = values(rng, shape)
    ours = lambda x: jm.quantize(x, SCALE).values
    return Workload([x], ours, [lambda x: _rounded(x, SCALE)], 5 * x.size, differentiable=None)


def dequantize(rng: Generator, shape: Any) -> Workload:
    stored = values(rng, shape, "int8")
    ours = lambda stored: jm.dequantize(jm.QuantizedArray(stored, SCALE, 3))
    plain_jax = lambda stored: (stored.astype(float) - 3) * SCALE
    return Workload([stored], ours, [plain_jax], 5 * stored.size, differentiable=None)


def quantized_fill(rng: Generator, shape: Any, with_jax: bool = True) -> Workload:
    """Plain JAX, given the quantized value, runs the same select as jaxmask."""
    stored, mask = values(rng, shape, "int8"), flags(rng, shape)
    return Workload(
        [stored, mask],
        lambda stored, mask: jm.masked_fill(jm.QuantizedArray(stored, SCALE, 0), mask, 1.0).values,
        [lambda stored, mask: jnp.where(mask, 8, stored)] if with_jax else [],
        3 * stored.size,
        lambda stored, mask: np.where(mask, np.int8(8), stored),
        lambda stored, mask: stored.masked_fill(mask, 8),
        differentiable=None,
    )


def cache_scan(rng: Generator, length: int, steps: int) -> Workload:
    """Writes one token a step into a donated cache with a scale for each token."""
    stored, tokens = values(rng, (4, length, 256), "int8"), values(rng, (steps, 4, 256))

    def decode(write: Function) -> Function:
        def run(stored: jax.Array, scales: jax.Array, tokens: jax.Array) -> jax.Array:
            def step(stored: jax.Array, item: Any) -> tuple[jax.Array, None]:
                return write(stored, scales, *item), None

            return jax.lax.scan(step, stored, (jnp.arange(steps), tokens))[0]

        return run

    return Workload(
        [stored, np.full((4, length, 1), SCALE, np.float32), tokens],
        decode(lambda q, s, t, token: jm.at(jm.QuantizedArray(q, s, 0))[:, t].set(token).values),
        [decode(lambda q, s, t, token: q.at[:, t].set(_rounded(token, s[:, t])))],
        5 * tokens.size,
        in_place=True,
        differentiable=None,
    )
