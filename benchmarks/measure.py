"""Compares the contenders' results, then times them in turns."""

import dataclasses
import statistics
import time

import jax
import numpy as np

from benchmarks import contenders
from benchmarks.contenders import FLOOR, OURS, PLAIN_JAX, Contender
from benchmarks.workload import Case

ROUNDS = 5

# Lets the last contender's spinning threads go to sleep.
PAUSE_SECONDS = 0.01

# A peer this many times slower than another cannot be the fastest, and gets one round.
HOPELESS = 5

TINY_SECONDS = 20e-6


@dataclasses.dataclass(frozen=True)
class Measurement:
    name: str
    goal: float | None
    seconds: dict[str, float]  # median time of a call, by library
    compile_seconds: dict[str, float]

    @property
    def peers(self) -> dict[str, float]:
        return {name: t for name, t in self.seconds.items() if name not in (OURS, FLOOR)}

    @property
    def speedup(self) -> float:
        return min(self.peers.values(), default=np.inf) / self.seconds[OURS]

    @property
    def speedup_over_jax(self) -> float:
        return self.seconds.get(PLAIN_JAX, np.inf) / self.seconds[OURS]

    @property
    def allowed_against_jax(self) -> float:
        """The least speed-up that counts as level. A tiny call is mostly dispatch."""
        is_tiny = max(self.seconds[OURS], self.seconds.get(PLAIN_JAX, 0)) < TINY_SECONDS
        return 0.5 if is_tiny else 0.9

    def against_jax(self) -> "Measurement":
        kept = {name: t for name, t in self.seconds.items() if name in (OURS, PLAIN_JAX, FLOOR)}
        return dataclasses.replace(self, goal=self.allowed_against_jax, seconds=kept)


def _compare(name: str, field: list[Contender], tolerance: float) -> None:
    ours = contenders.to_numpy(field[0].call())
    for peer in field[1:]:
        for mine, theirs in zip(ours, contenders.to_numpy(peer.call()), strict=True):
            slack = tolerance * float(np.nanmax(np.abs(mine))) if tolerance else 0
            if not np.array_equal(mine, theirs):
                message = f"{name}: {peer.library} disagrees"
                np.testing.assert_allclose(mine, theirs, rtol=0, atol=slack, err_msg=message)


def _burst(contender: Contender, seconds: float) -> list[float]:
    time.sleep(PAUSE_SECONDS)
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or not times:
        contender.call()
        times.append(time.perf_counter() - start)
    return times


def measure(case: Case, seconds: float) -> Measurement:
    """Gives each contender about this many seconds."""
    work = case.build(np.random.default_rng(0))
    with jax.enable_x64(any(a.dtype in (np.float64, np.int64) for a in work.arguments)):
        field = contenders.prepare(work)
        _compare(case.name, field, work.tolerance)
        field.append(contenders.floor(work.moved_bytes))
        times = [_burst(contender, seconds / ROUNDS) for contender in field]
        best_peer = min(map(statistics.median, times[1:-1]), default=0)
        for _ in range(ROUNDS - 1):
            for contender, samples in zip(field, times, strict=True):
                if contender.library in (OURS, FLOOR) or min(samples) < HOPELESS * best_peer:
                    samples += _burst(contender, seconds / ROUNDS)
    jax.clear_caches()
    slowest_first = sorted(
        zip(map(statistics.median, times), field, strict=True), key=lambda pair: -pair[0]
    )
    return Measurement(
        case.name,
        case.goal,
        {contender.library: median for median, contender in slowest_first},
        {c.library: c.compile_seconds for _, c in slowest_first if c.library in (OURS, PLAIN_JAX)},
    )
