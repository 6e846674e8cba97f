"""A user's calls. Nothing runs this file; `make lint` type-checks it."""

from typing import assert_type

import jax
import numpy as np

import jaxmask as jm


def use(x: jax.Array, mask: np.ndarray) -> None:
    assert_type(jm.masked_fill(x, mask, -1.0), jax.Array)
    assert_type(jm.median(x, axis=(0, 1)), jax.Array)
    assert_type(jm.median(x, return_index=True).indices, jax.Array)
    assert_type(jm.kthvalue(x, 2), jm.Selection)
    assert_type(jm.nonzero(mask, size=3), tuple[jax.Array, ...])
    assert_type(jm.at(x)[:, mask].add(1, mode="drop"), jax.Array)

    q = jm.quantize(x, 0.1)
    assert_type(jm.masked_fill(q, mask, 0.0), jm.QuantizedArray)
    assert_type(jm.index_put(q, (0, ...), x), jm.QuantizedArray)
    assert_type(jm.at(q)[0].set(x), jm.QuantizedArray)

    # An ignore that is not needed is an error too, so these mistakes must be caught.
    jm.scatter(x, mask, x, reduce="sum")  # type: ignore[arg-type]
    jm.at(x)[0].set(1, mode="clip")  # type: ignore[arg-type]
