"""The named cases and their goals."""

from typing import Any

from benchmarks.workload import Case, Function
from benchmarks.workloads import masks

M = 2**20
LEVEL = 0.9


def case(name: str, goal: float | None, build: Function, *sizes: Any, **options: Any) -> Case:
    platform = options.pop("platform", "cpu")
    return Case(name, lambda rng: build(rng, *sizes, **options), goal, platform)


def gpu_case(name: str, goal: float | None, build: Function, *sizes: Any, **options: Any) -> Case:
    return case(name, goal, build, *sizes, platform="gpu", **options)


CASES = [
    case("masked_scatter 1M", 10, masks.masked_scatter, M),
    case("masked_scatter 16M", 5, masks.masked_scatter, 16 * M),
    case("masked_scatter 4M int8", 10, masks.masked_scatter, 4 * M, dtype="int8"),
    case("masked_scatter 4M, 1% true", None, masks.masked_scatter, 4 * M, density=0.01),
    case("masked_scatter 1M rows of 3", None, masks.masked_scatter, M, 3),
    case("masked_scatter vmap, 256 masks of 4096", 10, masks.scatter_under_many_masks, 256, 4096),
    case("masked_scatter gradient 1M", 10, masks.scatter_gradient, M),
    case("masked_scatter 512 tokens, donated", LEVEL, masks.token_merge, 2, 4096, 2560, 512),
    case("masked_select 1M", 3, masks.masked_select, M),
    case("masked_select 16M", 3, masks.masked_select, 16 * M),
    case("masked_select 4M, 1% true", None, masks.masked_select, 4 * M, density=0.01),
    case("nonzero 1M", None, masks.nonzero, M),
    case("nonzero (1024, 1024)", None, masks.nonzero, (1024, 1024)),
    case("masked_fill attention", LEVEL, masks.masked_fill, (2, 8, 512, 512), (512, 512)),
    # Well beyond an H100's 50 MB of L2.
    gpu_case("masked_scatter 128M", 2.5, masks.masked_scatter, 128 * M),
    gpu_case("masked_select 128M", 2.5, masks.masked_select, 128 * M),
]
