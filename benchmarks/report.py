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
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        f"| {name:{widths[0]}} | {' | '.join(map(str.rjust, cells, widths[1:]))} |"
        for name, *cells in rows
    )


def write_json(path: Path, measurements: Sequence[Measurement]) -> None:
    cases = [{**dataclasses.asdict(m), "speedup": m.speedup} for m in measurements]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"environment": environment(), "cases": cases}, indent=1))
