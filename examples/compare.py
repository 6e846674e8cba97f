"""Checks an example against the same program in plain JAX, and times both."""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

ROUNDS, ROUND_SECONDS = 5, 0.04


def _times(function: Callable[..., Any], arguments: Any) -> list[float]:
    times: list[float] = []
    while sum(times) < ROUND_SECONDS:
        start = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        times.append(time.perf_counter() - start)
    return times


def compare(
    title: str, ours: Callable[..., Any], plain: Callable[..., Any], *arguments: Any
) -> None:
    programs, arguments = [jax.jit(ours), jax.jit(plain)], jax.device_put(arguments)
    close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5)
    jax.tree.map(close, *(program(*arguments) for program in programs))
    rounds = [[_times(program, arguments) for program in programs] for _ in range(ROUNDS)]
    mine, theirs = (1e3 * statistics.median(np.concatenate(t)) for t in zip(*rounds, strict=True))
    print(f"{title}: jaxmask {mine:.3g} ms, plain JAX {theirs:.3g} ms ({theirs / mine:.1f}x).")
