"""Exported operators on a Vulkan device, through IREE. `make test-vulkan` runs these."""

import jax
import numpy as np
import pytest
from absl.testing import parameterized

import jaxmask as jm
from examples import vulkan
from tests import calls
from tests.backends import Case, WithImplementation
from tests.reference import masks, order, scatter
from tests.util import assert_close, assert_same, normal, random_mask

pytestmark = pytest.mark.vulkan


class Vulkan(Case):
    @parameterized.parameters(
        ((8,), (8,)), ((7,), (1,)), ((3, 1), (1, 4)), ((3, 1, 5), (2, 1)), ((1, 8, 4), (3, 1, 4)),
        ((2, 3, 4, 5), (4, 1)), ((2, 1, 4, 8), (1, 3, 1, 8)),
    )  # fmt: skip
    def test_masked_fill(self, shape, mask_shape):
        x, mask, value = normal(self.rng, shape), random_mask(self.rng, mask_shape), np.float32(7)
        fill = lambda x, mask, value: (jm.masked_fill(x, mask, -2), jm.masked_fill(x, mask, value))
        by_scalar, by_array = vulkan.run_on_vulkan(fill, x, mask, value)
        assert_same(by_scalar, np.where(mask, np.float32(-2), x))
        assert_same(by_array, np.where(mask, value, x))

    def test_masked_scatter(self):
        operands = (
            normal(self.rng, (70, 99)),
            random_mask(self.rng, (70, 99)),
            normal(self.rng, 3000),
        )
        assert_same(
            *vulkan.run_on_vulkan(jm.masked_scatter, *operands), masks.masked_scatter(*operands)
        )

    @parameterized.parameters("set", "add", "max", "mean")
    def test_scatter_with_duplicates_and_bad_indices(self, reduce):
        operands = (
            normal(self.rng, (2, 9, 3)),
            self.rng.integers(-11, 11, 200, np.int32),
            normal(self.rng, (200, 3)),
        )
        [actual] = vulkan.run_on_vulkan(lambda *a: jm.scatter(*a, axis=1, reduce=reduce), *operands)
        assert_close(actual, scatter.scatter(*operands, axis=1, reduce=reduce))

    @parameterized.product(
        part=[slice(None, 2), slice(1, 4), slice(3, None)], method=["set", "add", "max"]
    )
    def test_write_to_a_part_of_each_row(self, part, method):
        expected = normal(self.rng, (200, 5, 2))  # so many rows that the slice is not copied out
        rows = np.int32([3, -1, 200, 3, 199, -201, 0])
        values = normal(self.rng, (7, *expected[0, part].shape))
        write = lambda x, rows, values: getattr(jm.at(x)[rows, part], method)(values)
        [actual] = vulkan.run_on_vulkan(write, expected, rows, values)
        expected[:, part] = scatter.scatter(expected[:, part], rows, values, reduce=method)
        assert_close(actual, expected)

    @parameterized.parameters(9, 300)
    def test_kthvalue(self, length):
        x, k = normal(self.rng, (3, length)).round(1), np.int32([1, 5, length])
        jax.tree.map(
            assert_same, tuple(vulkan.run_on_vulkan(jm.kthvalue, x, k)), order.kthvalue(x, k)
        )

    @parameterized.parameters(calls.NAMES)
    def test_every_operator(self, name):
        function, operands = (
            calls.batched(name, WithImplementation(None)),
            calls.operands(self.rng, 3),
        )
        expected = jax.tree.leaves(function(*operands))
        jax.tree.map(assert_close, vulkan.run_on_vulkan(function, *operands), expected)

    def test_example(self):
        vulkan.main()
