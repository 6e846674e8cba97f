"""scatter, which applies updates as if one by one, and skips those whose place is bad.

    scatter(x[shape], coordinates[M, C, D], updates[M or 1, R], passed[]) -> [shape]

coordinates.py says what these address; D is at least 1. An empty `x` stands for zeros. One row of
updates can serve all M if C is 1. `passed` is a guard's result, or True: it makes the call, and its
gradient, wait for the check. A `window` needs `include_self`, and excludes a mean and the
reverse forms.

scatter_derivatives.py has the rules for differentiation.
"""

from typing import Any

import numpy as np

from jaxmask._arguments import Shape, computed_in
from jaxmask._primitives.coordinates import Window, row_attributes
from jaxmask._primitives.factory import Operator
from jaxmask._primitives.reductions import EXTREMES, REDUCTIONS
from jaxmask._primitives.scatter_jnp import scatter_jnp
from jaxmask._primitives.setting import Setting


def _attributes(
    x: Any, coordinates: Any, *_: Any, shape: Shape, window: Window, reduce: str, **flags: bool
) -> dict[str, Any]:
    return {
        **row_attributes(shape, coordinates.shape[-1], window),
        "reduction": np.int64(REDUCTIONS.index(reduce)),
        **flags,
    }


def _prefers_kernel(
    setting: Setting, x: Any, coordinates: Any, *_: Any, reduce: str, **__: Any
) -> bool:
    """A lone write has no duplicates to settle. XLA's own fuses, and can be in a CUDA graph."""
    if reduce not in ("set", "add", "subtract", *EXTREMES) or coordinates.shape[-3] != 1:
        return True
    if setting.platform != "cpu":
        return False
    # XLA's CPU scatter is slow for many places, and converts all of an array of narrow floats.
    is_one_place = coordinates.size == coordinates.shape[-1]
    return not (is_one_place and computed_in(x.dtype) == x.dtype)


scatter = Operator(
    "scatter",
    batch_rank=lambda x, coordinates, updates, passed, **_: passed.ndim,
    results=lambda x, *_, shape, **__: [(shape, x.dtype)],
    jnp_lowering=scatter_jnp,
    attributes=_attributes,
    prefers_kernel=_prefers_kernel,
    in_place=True,
    separable=1,
)
