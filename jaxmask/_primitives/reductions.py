"""The scatter reductions' names, and what the jnp code needs to know of them."""

from typing import Any, Literal, get_args

import jax.numpy as jnp
import numpy as np

from jaxmask._arguments import kind_of
from jaxmask._primitives.keys import greatest_float

Reduction = Literal[
    "set",
    "add",
    "subtract",
    "multiply",
    "divide",
    "reverse_subtract",
    "reverse_divide",
    "max",
    "min",
    "mean",
]

# In the order of Reduction in ffi/common/reductions.h.
REDUCTIONS: tuple[str, ...] = get_args(Reduction)

PRODUCTS = ("multiply", "divide", "reverse_divide")
EXTREMES = ("max", "min")


def identity(reduce: str, dtype: Any) -> np.ndarray:
    kind = kind_of(dtype)
    if reduce not in EXTREMES:
        return np.array(1 if reduce in PRODUCTS else -0.0 if kind == "f" else 0, dtype)
    if kind == "b":
        return np.array(reduce == "min")
    if kind != "f":
        return np.array(jnp.iinfo(dtype).max if reduce == "min" else jnp.iinfo(dtype).min, dtype)
    greatest = greatest_float(dtype)
    return np.array(greatest if reduce == "min" else -greatest, dtype)
