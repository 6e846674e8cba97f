"""The named cases and their goals."""

import dataclasses
from typing import Any

from benchmarks.workload import Case, Function
from benchmarks.workloads import indexing, labels, masks, order, scatter

M = 2**20
LEVEL = 0.9
EMBEDDING = 8192, 32768, 512  # slots, updates and width


def case(
    name: str,
    goal: float | None,
    build: Function,
    *sizes: Any,
    platform: str = "cpu",
    eager: bool = False,
    **options: Any,
) -> Case:
    work = lambda rng: dataclasses.replace(build(rng, *sizes, **options), eager=eager)
    return Case(name, work, goal, platform)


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
    case("median 1M", 4, order.median, M),
    case("median 16M", 4, order.median, 16 * M),
    case("median 4M", 4, order.median, 4 * M),
    case("median 4M, five values", 2, order.median, 4 * M, pattern="five values"),
    case("median 4M, sorted", 2, order.median, 4 * M, pattern="sorted"),
    case("median 4M, periodic", 2, order.median, 4 * M, pattern="periodic"),
    case("median 4M, equal", 2, order.median, 4 * M, pattern="equal"),
    case("median 4M bfloat16", 4, order.median, 4 * M, dtype="bfloat16"),
    case("median 4M float64", 4, order.median, 4 * M, dtype="float64"),
    case("median 4M int32", 4, order.median, 4 * M, dtype="int32"),
    case("median 4M int8", 4, order.median, 4 * M, dtype="int8"),
    case("median 4M, where", 4, order.masked_median, 1, 4 * M),
    case("nanmedian 4M", 4, order.masked_median, 1, 4 * M, skip_nan=True),
    case("median rows (4096, 1024)", 2, order.median, (4096, 1024)),
    case("median rows (16384, 200)", 2, order.median, (16384, 200)),
    case("median rows (65536, 64)", 2, order.median, (65536, 64)),
    case("median rows (65536, 64), where", 2, order.masked_median, 65536, 64),
    case("median rows (262144, 9)", 4, order.median, (262144, 9)),
    case("median columns (32, 131072)", 4, order.median, (32, 131072), 0),
    case("median columns (4096, 1024)", 2, order.median, (4096, 1024), 0),
    case("median columns (1M, 3)", 2, order.median, (M, 3), 0),
    case("kthvalue (32, 131072)", 4, order.kthvalue, (32, 131072)),
    case("quantile, 5 of 4M", 4, order.quantile, 4 * M, 5),
    case("quantile, 50,000 of 100,000", None, order.quantile, 100_000, 50_000),
    case("topk 50 of (32, 131072)", 2, order.topk, (32, 131072), 50),
    case("topk 50 of (32, 131072), ascending", 2, order.topk, (32, 131072), 50, "sorted"),
    case("topk 8 of (8192, 256)", 2, order.topk, (8192, 256), 8),
    case("topk_mask 50 of (32, 131072)", 2, order.topk_mask, (32, 131072), 50),
    case("scatter add, 4M into 1M", 1.2, scatter.scatter, M, 4 * M),
    case("scatter add, 4M into 1024", 1.5, scatter.scatter, 1024, 4 * M),
    case("scatter add, 4M into one slot", 1, scatter.scatter, M, 4 * M, pattern="equal"),
    case("scatter set, 1M into 4M", 1, scatter.scatter, 4 * M, M, reduce="set"),
    case("scatter add, 500,000 rows of 64", 1.5, scatter.scatter, 50_000, 500_000, 64),
    case("scatter max, 500,000 rows of 64", 1.5, scatter.scatter, 50_000, 500_000, 64, "max"),
    case("scatter mean, 500,000 rows of 64", 1, scatter.scatter, 50_000, 500_000, 64, "mean"),
    case("scatter add, 32,768 rows of 512, Zipf", 1.5, scatter.scatter, *EMBEDDING, pattern="Zipf"),
    case("scatter add, 1M rows of 3", 1, scatter.scatter, 100_000, M, 3),
    case("scatter add, 4M into 1M, bfloat16", 1, scatter.scatter, M, 4 * M, dtype="bfloat16"),
    case("scatter add, rows of 512, bfloat16", 1, scatter.scatter, *EMBEDDING, dtype="bfloat16"),
    case("scatter_nd add, 2M into (1024, 1024)", 1, scatter.scatter_nd, (1024, 1024), 2 * M),
    case("scatter_nd add, 2M into (100, 100, 100)", 1, scatter.scatter_nd, (100,) * 3, 2 * M),
    case("scatter_along_axis add, (4096, 1024)", 1, scatter.along_axis, (4096, 1024), 1, 512),
    case("scatter_along_axis add, columns", 1, scatter.along_axis, (10_000, 64), 0, 50_000),
    case("cross-entropy (1024, 32000)", 1, labels.cross_entropy, 1024, 32000),
    case("cross-entropy gradient (1024, 32000)", 2, labels.cross_entropy_gradient, 1024, 32000),
    case(
        "cross-entropy gradient, bfloat16",
        2,
        labels.cross_entropy_gradient,
        1024,
        32000,
        "bfloat16",
    ),
    case("cross-entropy gradient (262144, 10)", 1, labels.cross_entropy_gradient, 2**18, 10),
    case("at[mask].set 1M", 10, indexing.set_by_mask, M),
    case("at[:, mask].set (256, 4096)", None, indexing.set_columns_by_mask, 256, 4096),
    case("at[mask].add 512 of 8192 rows", None, indexing.add_by_mask, 8192, 512, 1 / 16),
    case("index_put 1M integers into 4M", LEVEL, indexing.put_by_integers, (4 * M,), M),
    case("index_put 4096 rows of 256", LEVEL, indexing.put_by_integers, (16384,), 4096, 256),
    case("index_put 100,000 pairs", LEVEL, indexing.put_by_integers, (1024, 1024), 100_000),
    case("at[integers].get, 50,000 of 10,000", LEVEL, indexing.get_by_integers, 10_000, 50_000),
    case("at[integers].get, 2M of 4M", LEVEL, indexing.get_by_integers, 4 * M, 2 * M),
    case(
        "at[rows, 1:].add, 4096 of 16,384",
        LEVEL,
        indexing.part_of_rows,
        (16384, 256),
        4096,
        1,
        "add",
    ),
    case("quantized masked_fill 4M", LEVEL, indexing.quantized_fill, 4 * M),
    case("quantized masked_fill 4M, without JAX", 10, indexing.quantized_fill, 4 * M, False),
    case("quantize 4M", LEVEL, indexing.quantize, 4 * M),
    case("int8 cache of 1,024 tokens, 256 steps", None, indexing.cache_scan, 1024, 256),
    case("int8 cache of 65,536 tokens, 256 steps", None, indexing.cache_scan, 65536, 256),
    # The floor of these is a jitted x + 1.
    case("masked_scatter 500", None, masks.masked_scatter, 500),
    case("masked_scatter 500, eager", None, masks.masked_scatter, 500, eager=True),
    case("median 500", None, order.median, 500),
    case("median 500, eager", None, order.median, 500, eager=True),
    case("scatter add 500", None, scatter.scatter, 100, 500),
    case("scatter add 500, eager", None, scatter.scatter, 100, 500, eager=True),
    # Well beyond an H100's 50 MB of L2.
    gpu_case("masked_scatter 128M", 2.5, masks.masked_scatter, 128 * M),
    gpu_case("masked_select 128M", 2.5, masks.masked_select, 128 * M),
    gpu_case("masked_scatter 16,384 rows of 4096", LEVEL, masks.masked_scatter, 16384, 4096),
    gpu_case("median 64M", 10, order.median, 64 * M),
    gpu_case("median rows (262144, 256)", 2, order.median, (262144, 256)),
    gpu_case("topk 50 of (512, 131072)", 2, order.topk, (512, 131072), 50),
    gpu_case("kthvalue (512, 131072)", 2, order.kthvalue, (512, 131072)),
    gpu_case("topk_mask 50 of (512, 131072)", 2, order.topk_mask, (512, 131072), 50),
    gpu_case("scatter add, 1M rows of 128", 2, scatter.scatter, 2**17, M, 128),
    gpu_case(
        "scatter add, 1M rows of 128, Zipf", 2, scatter.scatter, 2**17, M, 128, pattern="Zipf"
    ),
    gpu_case("scatter add, 32M into 16M", 2, scatter.scatter, 16 * M, 32 * M),
    gpu_case("scatter add, atomics", LEVEL, scatter.scatter, 2**17, M, 128, deterministic=False),
    gpu_case("scatter max, 1M rows of 128", LEVEL, scatter.scatter, 2**17, M, 128, "max"),
    gpu_case("scatter set, 1M rows of 128", LEVEL, scatter.scatter, 2 * M, M, 128, "set"),
    gpu_case(
        "cross-entropy gradient (4096, 32000)", LEVEL, labels.cross_entropy_gradient, 4096, 32000
    ),
    gpu_case("scatter set, 4M into 16M", LEVEL, scatter.scatter, 16 * M, 4 * M, reduce="set"),
    # Launches and the check are most of these.
    gpu_case("masked_scatter 2M", None, masks.masked_scatter, 2 * M),
    gpu_case("median 2M", None, order.median, 2 * M),
    gpu_case("scatter add, 5000 into 1000", None, scatter.scatter, 1000, 5000),
]
