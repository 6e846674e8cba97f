"""The table and the JSON."""

import dataclasses
import importlib.metadata
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from benchmarks.contenders import FLOOR, OURS, PLAIN_JAX, on_gpu
from benchmarks.measure import Measurement
from jaxmask import _kernels

COLUMNS = [OURS, PLAIN_JAX, "NumPy", "PyTorch", FLOOR]


def environment() -> dict[str, Any]:
    kernels = _kernels.kernels_for("cuda" if on_gpu() else jax.default_backend())
    loaded = [name for name in ("jax", "numpy", "torch") if name in sys.modules]
    return {
        "device": jax.devices()[0].device_kind,
        "cores": os.cpu_count(),
        "kernels": kernels.name if kernels else "jnp",
        **{name: importlib.metadata.version(name) for name in loaded},
    }


def _figure(value: float | None, scale: float = 1, unit: str = "") -> str:
    return "" if value is None else f"{float(f'{value * scale:.3g}'):g}{unit}"


def table(measurements: Sequence[Measurement]) -> str:
    """Markdown. Times are in milliseconds, and the speed-up is over the fastest peer."""
    rows = [["Case", *COLUMNS, "Speed-up", "Goal"], ["---", *["--:"] * (len(COLUMNS) + 2)]]
    for m in measurements:
        missed = " (missed)" if m.goal is not None and m.speedup < m.goal else ""
        times = [_figure(m.seconds.get(column), 1e3) for column in COLUMNS]
        rows.append([m.name, *times, _figure(m.speedup, 1, "x"), _figure(m.goal, 1, "x") + missed])
    return _markdown(rows)


def _markdown(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        f"| {name:{widths[0]}} | {' | '.join(map(str.rjust, cells, widths[1:]))} |"
        for name, *cells in rows
    )


def worst(measurements: Sequence[Measurement], count: int = 10) -> str:
    """A sweep's lowest ratios and longest compile times."""
    behind = [m for m in measurements if m.speedup_over_jax < m.allowed_against_jax]
    by_jax = sorted(measurements, key=lambda m: m.speedup_over_jax / m.allowed_against_jax)
    slow_to_compile = sorted(measurements, key=lambda m: -m.compile_seconds[OURS])[:count]
    compile_rows = [["Case", OURS, PLAIN_JAX], ["---", "--:", "--:"]] + [
        [m.name, *(_figure(m.compile_seconds.get(name), 1e3) for name in (OURS, PLAIN_JAX))]
        for m in slow_to_compile
    ]
    sections = {
        f"Worst against plain JAX; {len(behind)} of {len(measurements)} are behind it": table(
            [m.against_jax() for m in by_jax[: max(count, len(behind))]]
        ),
        "Worst against the fastest peer": table(
            sorted(measurements, key=lambda m: m.speedup)[:count]
        ),
        "Longest to compile, in milliseconds": _markdown(compile_rows),
    }
    return "\n\n".join(f"{title}:\n\n{body}" for title, body in sections.items())


def write_json(path: Path, measurements: Sequence[Measurement]) -> None:
    cases = [{**dataclasses.asdict(m), "speedup": m.speedup} for m in measurements]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"environment": environment(), "cases": cases}, indent=1))
