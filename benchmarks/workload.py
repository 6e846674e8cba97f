"""What a benchmark case is made of."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

type Function = Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class Workload:
    """The same function of the same NumPy arguments, in each library."""

    arguments: Sequence[np.ndarray]
    ours: Function
    plain_jax: Sequence[Function]  # idioms; the fastest counts
    moved_bytes: int  # what must be read and written, for the floor
    numpy: Function | None = None
    torch: Function | None = None
    tolerance: float = 0  # relative to the result's largest magnitude
    in_place: bool = False  # the first argument is donated, and the peers may overwrite it
    eager: bool = False  # ours and plain JAX are called without jit
    differentiable: int | None = 0  # the argument that a gradient is taken for
    peer_xla_options: dict[str, Any] | None = None


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    build: Callable[[np.random.Generator], Workload]
    goal: float | None = None  # the fastest peer's time over ours
    platform: str | None = None  # "cpu" or "gpu" if it is meant for one only


def values(rng: np.random.Generator, shape: Any, dtype: str = "float32") -> np.ndarray:
    kind = jnp.dtype(dtype)
    if jnp.issubdtype(kind, jnp.integer):
        return rng.integers(np.iinfo(kind).min, np.iinfo(kind).max, shape, kind, endpoint=True)
    wide = np.float64 if kind.itemsize == 8 else np.float32
    return np.asarray(rng.standard_normal(shape, wide), kind)


def flags(rng: np.random.Generator, shape: Any, density: float = 0.5, run: int = 1) -> np.ndarray:
    """A mask whose entries come in runs of this length."""
    size = int(np.prod(shape))
    return np.repeat(rng.random(-(-size // run), np.float32) < density, run)[:size].reshape(shape)
