"""The README's chart."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks import report
from benchmarks.measure import Measurement

HEADLINES = [
    "masked_scatter 1M",
    "masked_scatter vmap, 256 masks of 4096",
    "masked_select 1M",
    "masked_fill attention",
    "at[mask].set 1M",
    "median 1M",
    "median rows (4096, 1024)",
    "kthvalue (32, 131072)",
    "topk 50 of (32, 131072)",
    "scatter add, 4M into 1M",
    "scatter max, 500,000 rows of 64",
    "cross-entropy gradient (1024, 32000)",
]


def draw(path: Path, measurements: Sequence[Measurement]) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    shown = [m for name in HEADLINES for m in measurements if m.name == name][::-1]
    figure = Figure(figsize=(8, 1 + 0.3 * len(shown)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([m.name for m in shown], [m.speedup for m in shown], color="#2a6f97")
    labels = [f"{m.speedup:.1f}x {min(m.peers, key=m.peers.__getitem__)}" for m in shown]
    axes.bar_label(bars, labels, padding=4)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.2)
    axes.spines[["top", "right"]].set_visible(False)
    machine = report.environment()
    axes.set_xlabel(
        f"Speed-up over the fastest peer ({machine['device']}, {machine['kernels']} kernels)"
    )
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "jaxmask"}):
        figure.savefig(path, metadata={"Date": None})
