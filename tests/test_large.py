"""More than 2^31 elements. `make test-large` runs the tests that need the memory."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from absl.testing import parameterized

import jaxmask as jm
from tests.backends import Case
from tests.util import assert_equal

SHAPE = 65536, 32769
SIZE = 65536 * 32769


class Limits(Case):
    @parameterized.parameters(
        lambda x: jm.masked_scatter(x, x, x[0]),
        lambda x: jm.masked_select(x, x, size=3),
        lambda x: jm.nonzero(x, size=3),
        lambda x: jm.median(x),
        lambda x: jm.scatter(x.ravel(), jnp.zeros(1, int), 1),
        lambda x: jm.at(x)[x > 0].get(size=3),
    )
    def test_what_32_bits_cannot_index_is_refused_while_tracing(self, function):
        with self.assertRaisesRegex(ValueError, f"{SIZE} positions .* `jax_enable_x64`"):
            jax.eval_shape(function, jax.ShapeDtypeStruct(SHAPE, np.int8))


@pytest.mark.large
class Large(Case):
    def ends(self):
        """Zeros, but for 1 and 2 at the start and 3 and 4 at the end."""
        x = np.zeros(SIZE, np.int8)
        x[[0, 1, -2, -1]] = 1, 2, 3, 4
        return jnp.asarray(x)

    def assert_ends(self, out, first, last):
        flat = np.asarray(out).ravel()
        assert_equal(flat[:2], first)
        assert_equal(flat[-2:], last)
        self.assertEqual(np.count_nonzero(flat[2:-2]), 0)

    def test_element_mask(self):
        with jax.enable_x64():
            x = self.ends()
            self.assert_ends(jm.masked_scatter(x, x, np.int8([5, 6, 7, 8])), [5, 6], [7, 8])
            assert_equal(jm.masked_select(x, x, size=5), [1, 2, 3, 4, 0])
            assert_equal(jm.nonzero(x, size=4)[0], [0, 1, SIZE - 2, SIZE - 1])

    def test_more_than_2_to_the_31_trues(self):
        with jax.enable_x64():
            x, mask = self.ends(), jnp.ones(SIZE, bool)
            self.assert_ends(jm.masked_select(x, mask, size=SIZE), [1, 2], [3, 4])
            self.assert_ends(jm.masked_scatter(mask.astype(np.int8), mask, x), [1, 2], [3, 4])

    def test_row_mask_with_x64_off(self):
        x, last = self.ends().reshape(SHAPE), np.arange(SHAPE[0])[:, None] == SHAPE[0] - 1
        row = jm.masked_select(x, last, size=SHAPE[1])
        assert_equal(row[-2:], [3, 4])
        self.assert_ends(jm.masked_scatter(x, last, -row), [1, 2], [-3, -4])

    @parameterized.parameters(("set", 9), ("add", 18), ("mean", 6))
    def test_scatter_nd_with_x64_off(self, reduce, expected):
        corner = jnp.array([[65535, 32768], [-1, -1]])
        out = jm.scatter_nd(self.ends().reshape(SHAPE), corner, np.int8([5, 9]), reduce=reduce)
        self.assert_ends(out, [1, 2], [3, expected])

    def test_many_pairs_with_x64_off(self):
        """Enough to fill vectors, at places whose number needs more than 31 bits."""
        rows, columns = jnp.full(100, 65535), jnp.full(100, 32768)
        out = jm.at(self.ends().reshape(SHAPE))[rows, columns].add(1)
        self.assert_ends(out, [1, 2], [3, 104])

    def test_select(self):
        x = self.ends()
        assert_equal(jm.topk(x.reshape(SHAPE), 2).values[-1], [4, 3])
        with jax.enable_x64():
            assert_equal(jm.kthvalue(x, SIZE - 1), (3, SIZE - 2))
            assert_equal(jm.kthvalue(x, 2**31 + 7), (0, 2**31 + 8))
            assert_equal(jm.topk(x, 3).indices, [SIZE - 1, SIZE - 2, 1])
