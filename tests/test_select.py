"""The selection kernels in every regime, against a stable argsort."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized

from jaxmask._primitives.select import worst_case
from tests.backends import BackendCase, on_every_backend
from tests.reference import order as reference
from tests.util import REALS, assert_same, awkward_rows, random_bits, random_mask


@on_every_backend
class Kernels(BackendCase):
    def check(self, arrays, axis, top=5):
        """Every kind of call, on each of several arrays of one shape."""
        shape = arrays[0].shape
        length, top = shape[axis], min(top, shape[axis])

        @jax.jit
        def run(x, k, where):
            return [
                self.jm.kthvalue(x, k, axis, mode="drop"),
                self.jm.nanmedian(x, axis, where=where, return_index=True, mode="drop"),
                self.jm.median(x, axis),
                self.jm.topk(x, top, axis),
            ]

        for x in arrays:
            k = self.rng.integers(0, length + 2, np.delete(shape, axis), np.int32)
            where = random_mask(self.rng, shape, self.rng.choice([0.1, 0.9]))
            expected = [
                reference.kthvalue(x, k, axis),
                reference.median(x, axis, where, skip_nan=True),
                reference.median(x, axis)[0],
                reference.topk(x, top, axis),
            ]
            actual = jax.tree.leaves(run(x, k, where))
            for got, wanted in zip(actual, jax.tree.leaves(expected), strict=True):
                assert_same(got, wanted)

    def arrays(self, shape, axis, dtype="float32"):
        return awkward_rows(self.rng, shape, axis, dtype)

    @parameterized.product(dtype=REALS, shape=[(37, 11), (2, 17000)])
    def test_dtype(self, dtype, shape):
        self.enable_x64_for(dtype)
        self.check(self.arrays(shape, 1, dtype)[:3], 1)

    # Both sides of each threshold: the CPU's network, few keys, blocks and long rows, and CUDA's
    # rows for a thread, a warp and a block.
    @parameterized.parameters(
        *((19, n) for n in (1, 2, 4, 5, 10, 11, 16, 17, 32, 33, 64, 65, 128, 129)),
        *(
            (3, n)
            for n in (
                32,
                33,
                256,
                257,
                512,
                513,
                1024,
                1025,
                2049,
                4097,
                8192,
                8193,
                10001,
                16384,
                16385,
            )
        ),
        (1, 300_001),
    )
    def test_length(self, rows, length):
        arrays = self.arrays((rows, length), 1)
        self.check(arrays[:3] if length > 10**5 else arrays, 1)

    @parameterized.parameters(
        ((9, 200), "float32"),
        ((2, 30, 35), "int16"),
        ((21, 7, 3), "int32"),
        ((300, 37), "float32"),
        ((2, 300, 35), "int8"),
        ((600, 3), "float64"),
        ((17000, 5), "bfloat16"),
        ((140_000, 2), "int32"),
    )
    def test_strided_axis(self, shape, dtype):
        self.enable_x64_for(dtype)
        self.check(self.arrays(shape, -2, dtype)[:3], -2)

    @parameterized.parameters("float32", "bfloat16", "int64")
    def test_row_whose_candidates_need_many_blocks(self, dtype):
        """Two values in equal parts put the median where the most radix passes are needed."""
        self.enable_x64_for(dtype)
        length = 5_000_000 if self.backend == "cuda" else 60_000
        halves = self.rng.permutation(np.arange(length) % 2 * 200 - 100).astype(jnp.dtype(dtype))
        for x in (halves, random_bits(self.rng, length, dtype)):
            order = reference.order(x).astype(np.int32)
            for is_worst in (False, True):
                with worst_case(is_worst):
                    found = self.jm.kthvalue(x, length // 2)
                    assert_same(found.indices, order[length // 2 - 1])
                    assert_same(self.jm.topk(x, 70, largest=False).indices, order[:70])

    # The CPU's network takes longer rows if there are many.
    @parameterized.parameters(
        ((3000, 9), 1, "float32"),
        ((130, 23), 1, "int32"),
        ((130, 128), 1, "float64"),
        ((130, 224), 1, "float32"),
        ((205, 131), 0, "bfloat16"),
    )
    def test_many_short_rows(self, shape, axis, dtype):
        self.enable_x64_for(dtype)
        self.check(self.arrays(shape, axis, dtype)[:2], axis)

    @parameterized.parameters(
        (1, 200, 200), (3, 999, 65), (2, 3000, 700), (2, 20000, 70), (1, 20000, 1500)
    )
    def test_large_k(self, rows, length, k):
        for x in self.arrays((rows, length), 1)[:4]:
            jax.tree.map(assert_same, tuple(self.jm.topk(x, k)), reference.topk(x, k))

    @parameterized.parameters(
        (2, 50, 200), (2, 2000, 30), (1, 3000, 150), (1, 40000, 5), (1, 20000, 26)
    )
    def test_many_ranks_of_one_row(self, rows, length, count):
        ks = self.rng.integers(1, length + 1, count)
        run = jax.jit(jax.vmap(self.jm.kthvalue, (None, 0), 1))
        for x in self.arrays((rows, length), 1)[:3]:
            indices = np.stack([reference.order(row)[ks - 1] for row in x]).astype(np.int32)
            values, found = run(x, ks)
            assert_same(found, indices)
            assert_same(values, np.take_along_axis(x, indices, 1))

    def test_neighbouring_ranks_of_a_long_row(self):
        ks = np.array([0, 1, 2, 9000, 9000, 9001, 9002, 9001, 19999, 20000, 20001])
        run = jax.jit(jax.vmap(lambda x, k: self.jm.kthvalue(x, k, mode="drop"), (None, 0)))
        for x in self.arrays((20000,), 0)[:3]:
            expected = reference.kthvalue(np.broadcast_to(x, (len(ks), len(x))), ks)
            jax.tree.map(assert_same, tuple(run(x, ks)), expected)

    @parameterized.parameters("int8", "float32", "int64")
    def test_worst_case_paths(self, dtype):
        self.enable_x64_for(dtype)
        with worst_case(True):
            self.check(self.arrays((2, 700), 1, dtype)[:3], 1, top=100)
            self.check(self.arrays((1, 70000), 1, dtype)[:3], 1)

    def test_ranks_at_the_borders_of_tied_clusters(self):
        x = np.repeat(np.float32([-1e30, 1, 1e30]), 20000) * (
            1 + random_bits(self.rng, 60000, "bool")
        )
        x = self.rng.permutation(x).astype(np.float32)
        for k in (1, 20000, 20001, 40000, 60000):
            jax.tree.map(assert_same, tuple(self.jm.kthvalue(x, k)), reference.kthvalue(x, k))

    @parameterized.parameters((40, 6), (2, 300), (1, 17000))
    def test_greatest_integer_beside_absent_elements(self, *shape):
        x = np.full(shape, 2**31 - 1, np.int32)
        where = random_mask(self.rng, shape) | (np.arange(shape[1]) > 3)
        found = self.jm.kthvalue(jnp.asarray(x), 2, where=where)
        jax.tree.map(assert_same, tuple(found), reference.kthvalue(x, 2, where=where))
