"""scatter, scatter_nd and scatter_along_axis. No peer checks its indices under jit."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

import jaxmask as jm
from benchmarks.contenders import on_gpu
from benchmarks.workload import Workload

# Without the second, XLA applies the updates in a loop, one for each launch.
_REPEATABLE_XLA = {
    "xla_gpu_deterministic_ops": True,
    "xla_gpu_enable_scatter_determinism_expander": True,
}


def indices(rng: Generator, slots: int, shape: Any, pattern: str = "uniform") -> np.ndarray:
    if pattern == "distinct":  # the peers may let any duplicate win a `set`
        return rng.choice(slots, shape, replace=False).astype(np.int32)
    if pattern == "Zipf":
        weights = 1 / np.arange(1, slots + 1)
        return rng.choice(slots, shape, p=weights / weights.sum()).astype(np.int32)
    drawn = rng.integers(1 if pattern == "equal" else slots, size=shape, dtype=np.int32)
    return np.sort(drawn) if pattern == "sorted" else drawn


def _addends(rng: Generator, shape: Any, dtype: str) -> np.ndarray:
    """Whole numbers, whose float32 sum is the same in any order."""
    return rng.integers(-4, 5, shape, np.int8).astype(jnp.dtype(dtype))


def _tolerance(x: np.ndarray) -> float:
    """The peers add narrow floats in that type."""
    return 0 if x.dtype.kind in "iu" else 1e-6 if x.itemsize >= 4 else 0.5


def scatter(
    rng: Generator,
    slots: int,
    count: int,
    width: int = 1,
    reduce: Any = "add",
    dtype: str = "float32",
    pattern: str = "uniform",
    deterministic: bool = True,
    in_place: bool = False,
) -> Workload:
    row = () if width == 1 else (width,)
    x, updates = _addends(rng, (slots, *row), dtype), _addends(rng, (count, *row), dtype)
    index = indices(rng, slots, count, "distinct" if reduce == "set" else pattern)
    # On a GPU, the peers' default sum differs from run to run. Their deterministic modes compare.
    repeatable = on_gpu() and deterministic and reduce == "add"

    def plain_jax(x: jax.Array, index: jax.Array, updates: jax.Array) -> jax.Array:
        if reduce != "mean":
            return getattr(x.at[index], reduce)(updates)
        counts = jnp.ones((slots, *(1,) * len(row)), x.dtype).at[index].add(1)
        return x.at[index].add(updates) / counts

    def numpy(x: np.ndarray, index: np.ndarray, updates: np.ndarray) -> np.ndarray:
        out = x if in_place else x.copy()
        if reduce == "set":
            out[index] = updates
        else:
            (np.add if reduce == "add" else np.maximum).at(out, index, updates)
        return out

    def torch(x: Any, index: Any, updates: Any) -> Any:
        import torch

        out = x if in_place else x.clone()
        if reduce == "set":
            return out.index_put_((index,), updates)
        if reduce != "add":
            spread = index.long().reshape(-1, *(1,) * len(row)).expand_as(updates)
            return out.scatter_reduce_(0, spread, updates, "amax" if reduce == "max" else reduce)
        torch.use_deterministic_algorithms(repeatable)
        out.index_add_(0, index, updates)
        torch.use_deterministic_algorithms(False)
        return out

    has_fast_ufunc = width == 1 and reduce != "mean" and x.dtype.kind != "V"
    return Workload(
        [x, index, updates],
        lambda x, i, u: jm.scatter(x, i, u, reduce=reduce, deterministic=deterministic),
        [plain_jax],
        updates.nbytes + index.nbytes + (updates.nbytes if in_place else 2 * x.nbytes),
        numpy if has_fast_ufunc or reduce == "set" else None,
        torch,
        _tolerance(x),
        in_place,
        differentiable=2,
        peer_xla_options=_REPEATABLE_XLA if repeatable else None,
    )


def scatter_nd(rng: Generator, shape: Any, count: int, dtype: str = "float32") -> Workload:
    x, updates = _addends(rng, shape, dtype), _addends(rng, count, dtype)
    index = np.stack([indices(rng, length, count) for length in shape], -1)
    return Workload(
        [x, index, updates],
        lambda x, i, u: jm.scatter_nd(x, i, u, reduce="add"),
        [lambda x, i, u: x.at[tuple(i.T)].add(u)],
        updates.nbytes + index.nbytes + 2 * x.nbytes,
        torch=lambda x, i, u: x.index_put(tuple(i.T), u, accumulate=True),
        tolerance=_tolerance(x),
        differentiable=2,
    )


def along_axis(
    rng: Generator, shape: Any, axis: int, count: int, dtype: str = "float32"
) -> Workload:
    index = indices(rng, shape[axis], (*shape[:axis], count, *shape[axis + 1 :]))
    x, updates = _addends(rng, shape, dtype), _addends(rng, index.shape, dtype)

    def plain_jax(x: jax.Array, index: jax.Array, updates: jax.Array) -> jax.Array:
        grid = list(jnp.indices(index.shape, sparse=True))
        return x.at[*grid[:axis], index, *grid[axis + 1 :]].add(updates)

    return Workload(
        [x, index, updates],
        lambda x, i, u: jm.scatter_along_axis(x, i, u, axis, reduce="add"),
        [plain_jax],
        updates.nbytes + index.nbytes + 2 * x.nbytes,
        torch=lambda x, i, u: x.scatter_add(axis, i, u),
        tolerance=_tolerance(x),
        differentiable=2,
    )


def count_invalid(rng: Generator, count: int) -> Workload:
    index = indices(rng, 1100, count)
    return Workload(
        [index],
        lambda i: jm.count_invalid_indices(i, (1000,), axis=0),
        [lambda i: jnp.sum((i < -1000) | (i >= 1000))],
        index.nbytes,
        differentiable=None,
    )
