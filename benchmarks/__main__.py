"""Times jaxmask beside plain JAX, NumPy and, if it is installed, PyTorch."""

import argparse
import os
import re
from pathlib import Path

import jax
from tqdm import tqdm

from benchmarks import report
from benchmarks.cases import CASES
from benchmarks.measure import measure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the cases that match it")
    parser.add_argument("--list", action="store_true", help="print the cases' names and stop")
    parser.add_argument("--seconds", type=float, default=0.4, help="for each contender")
    parser.add_argument("--json", type=Path, default=Path("build/benchmark.json"))
    options = parser.parse_args()

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave room for PyTorch
    cases = [case for case in CASES if case.platform in (None, jax.default_backend())]
    cases = [case for case in cases if re.search(options.pattern, case.name)]
    if not cases:
        parser.error(f"no case matches {options.pattern!r}; see --list")
    if options.list:
        print("\n".join(case.name for case in cases))
        return

    measurements = []
    for case in (progress := tqdm(cases, unit="case", leave=False, disable=None)):
        progress.set_description(case.name)
        measurements.append(measure(case, options.seconds))
        report.write_json(options.json, measurements)
    print(", ".join(f"{key}: {value}" for key, value in report.environment().items()))
    print("Median milliseconds; the speed-up is over the fastest peer.\n")
    print(report.table(measurements))


if __name__ == "__main__":
    main()
