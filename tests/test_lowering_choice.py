"""What `implementation=None` runs, and that each choice gives the same result."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from absl.testing import parameterized

import jaxmask as jm
from jaxmask import _kernels
from tests.backends import BackendCase, on
from tests.reference import masks, order, scatter
from tests.util import assert_equal, assert_fails, assert_same, normal, random_mask


def kernels_in(function, *arguments, **options):
    """Each kernel's name and the type of its result."""
    text = jax.jit(function, **options).lower(*arguments).as_text()
    return set(re.findall(r"@jaxmask_([a-z]+)_.*-> tensor<(\w+)>", text))


@on(_kernels.instruction_sets()[:1])
class Choice(BackendCase):
    def setUp(self):
        super().setUp()
        self.x, self.mask = normal(self.rng, (50, 64)), random_mask(self.rng, (50, 1))
        self.source = normal(self.rng, (self.mask.sum(), 64))

    @parameterized.named_parameters(
        ("argument", lambda x: x, True),
        ("product", lambda x: x @ jnp.eye(64), True),
        ("product_in_a_call", jax.jit(lambda x: (x @ jnp.eye(64)).reshape(50, 64)), True),
        ("through_a_call", jax.jit(lambda x, y=1: (x.ravel().reshape(50, 64), y)[0]), True),
        ("sum", lambda x: x + x, False),
        ("sum_in_a_call", jax.jit(lambda x: x + x), False),
    )
    def test_wide_rows_fuse_with_what_makes_them(self, make, is_in_memory):
        run = lambda x, mask, source: jm.masked_scatter(make(x), mask, source)
        operands = self.x, self.mask, self.source
        self.assertEqual(("expand", "50x64xf32") in kernels_in(run, *operands), is_in_memory)
        expected = masks.masked_scatter(np.asarray(make(self.x)), self.mask, self.source)
        assert_same(jax.jit(run)(*operands), expected)

    @parameterized.parameters(0, 3, 80)
    def test_fused_rows_with_any_source(self, rows):
        source = normal(self.rng, (rows, 64))
        run = lambda source, x, mask: jm.masked_scatter(-x, mask, source, mode="drop")
        both = np.stack([self.mask, ~self.mask])
        actual = jax.jit(jax.vmap(run, (None, None, 0)))(source, self.x, both)
        assert_same(actual, np.stack([masks.masked_scatter(-self.x, m, source) for m in both]))
        gradient = jax.jit(jax.grad(lambda *a: (run(*a) * a[1]).sum()))(source, self.x, self.mask)
        assert_equal(gradient.ravel(), masks.masked_select(self.x, self.mask, source.size))

    def test_fused_rows_are_checked(self):
        run = jax.jit(lambda x, mask, source: jm.masked_scatter(-x, mask, source))
        assert_fails("source has only", run, self.x, self.mask, self.source[1:])

    def test_few_rows_are_added_in_place_unless_they_fuse(self):
        x, mask = jnp.zeros((4, 500, 64)), np.arange(2000).reshape(4, 500) < 9
        add = lambda x, mask, rows: jm.at(x)[mask].add(rows)
        operands = x, mask, self.source[:9]
        self.assertIn(("scatter", "4x500x64xf32"), kernels_in(add, *operands))
        self.assertNotIn("scatter", dict(kernels_in(lambda x, *rest: add(-x, *rest), *operands)))
        memory = jax.jit(add, donate_argnums=0).lower(*operands).compile().memory_analysis()
        self.assertLess(memory.temp_size_in_bytes, x.size // 8)

    def test_short_rows_under_one_mask_fuse(self):
        x, mask = normal(self.rng, (300, 40)), random_mask(self.rng, 40)
        values = normal(self.rng, (300, mask.sum()))
        put = lambda x, mask, values: jm.at(x)[:, mask].set(values)
        fused = lambda x, *rest: put(-x, *rest)
        self.assertIn(("expand", "300x40xf32"), kernels_in(put, x, mask, values))
        self.assertNotIn(("expand", "300x40xf32"), kernels_in(fused, x, mask, values))
        expected = -x
        expected[:, mask] = values
        assert_same(jax.jit(fused)(x, mask, values), expected)

    def test_tiny_rows_that_share_each_of_several_masks(self):
        run = jax.vmap(lambda x, mask, v: jm.at(x)[:, mask].set(v))
        for rows, has_kernel in [(2, True), (200, False)]:
            x, mask = jnp.zeros((400 // rows, rows, 8)), jnp.ones((400 // rows, 8), bool)
            self.assertEqual("expand" in dict(kernels_in(run, x, mask, x)), has_kernel)

    def test_many_short_rows_are_counted_by_xla(self):
        x = np.where(random_mask(self.rng, (300, 5)), normal(self.rng, (300, 5)), np.nan)
        run = lambda x: jm.nanmedian(x, 1)
        self.assertIn(("tally", "9x1xi32"), kernels_in(run, x[:9]))
        self.assertEqual({name for name, _ in kernels_in(run, x)}, {"select"})
        assert_same(run(x), order.median(x, 1, skip_nan=True)[0])

    def test_topk_mask_makes_its_operand_once(self):
        run = jax.jit(lambda x: jm.topk_mask(jnp.sin(x), 5))
        self.assertEqual(run.lower(jnp.zeros((3, 900))).compile().as_text().count(" sine("), 1)

    def test_long_chain_of_reshapes(self):
        def run(x):
            for _ in range(600):
                x = x.reshape(2, 2).reshape(4)
            return jm.scatter(x, np.array([1, 2]), 1)

        assert_equal(jax.jit(run)(jnp.zeros(4)), [0, 1, 1, 0])

    @parameterized.named_parameters(
        ("last_axis", lambda i, j: jnp.stack([i, j], -1), False),
        ("reshaped", lambda i, j: jnp.stack([i.ravel(), j.ravel()], -1)[None], False),
        ("first_axis", lambda i, j: jnp.stack([i, j]), True),
        ("transposed", lambda i, j: jnp.stack([i, j], -1).swapaxes(0, 1), True),
        ("wide_parts", lambda i, j: jnp.concatenate([i, j], -1), True),
        ("four_parts", lambda i, j: jnp.stack([i[0], j[0], i[1], j[1]], -1), True),
        ("columns", lambda i, j: jnp.concatenate([i.reshape(-1, 1), j.reshape(-1, 1)]), True),
    )
    def test_kernels_read_the_parts_of_stacked_coordinates(self, stack, is_made):
        i, j = self.rng.integers(-50, 50, (2, 2, 40), np.int32)
        updates = normal(self.rng, 80)
        run = jax.jit(lambda i, j: jm.scatter_nd(self.x, stack(i, j).reshape(80, 2), updates))
        self.assertEqual(" concatenate(" in run.lower(i, j).compile().as_text(), is_made)
        pairs = np.asarray(stack(i, j)).reshape(80, 2)
        assert_same(run(i, j), scatter.scatter_nd(self.x, pairs, updates))

    def test_quantize(self):
        run = lambda x: jm.quantize(x, 0.1).values
        self.assertEqual(kernels_in(run, self.x), {("quantize", "50x64x1xi8")})
        self.assertEmpty(kernels_in(lambda x: run(x + x), self.x))

    def test_a_quantized_fill_value_is_worked_out_once(self):
        stored = jm.QuantizedArray(np.zeros((50, 1), np.int8), 0.5, 1)
        for fill in (jm.masked_fill, lambda q, mask, value: jm.at(q)[mask].set(value)):
            run = lambda q, mask, value, fill=fill: fill(q, mask, -value).values
            self.assertIn("quantize", dict(kernels_in(run, stored, self.mask, 2.0)))
            assert_same(jax.jit(run)(stored, self.mask, 2.0), np.int8(-3) * self.mask)

    def test_few_elements_of_a_large_array(self):
        scores, labels = normal(self.rng, (20, 9000)), self.rng.integers(9000, size=20)
        self.assertIn(("gather", "20x1x1xf32"), kernels_in(jm.take_labels, scores, labels))
        assert_same(jm.take_labels(scores, labels), scores[np.arange(20), labels])
        fused = kernels_in(lambda scores, labels: jm.take_labels(-scores, labels), scores, labels)
        self.assertEqual(fused, {("guard", "i1")})

    def test_many_single_elements(self):
        run = lambda x, i: jm.at(x)[i].get()
        near, far = jnp.zeros(100), jnp.zeros(2_000_000)
        some, most = jnp.zeros(10_000, int), jnp.zeros(500_000, int)
        self.assertIn("gather", dict(kernels_in(run, near, some)))
        self.assertIn("gather", dict(kernels_in(run, far, most)))
        self.assertNotIn("gather", dict(kernels_in(run, near, most)))
        self.assertNotIn("gather", dict(kernels_in(lambda x, i: run(-x, i), near, some)))

    def test_one_column_of_a_large_array(self):
        run = lambda x, i: jm.at(x)[:, i].get()
        self.assertEqual(kernels_in(run, jnp.zeros((4, 50_000)), 7), {("guard", "i1")})

    def test_a_gather_without_a_kernel_is_no_error(self):
        scores = jnp.array([[1, 2], [3, 4]], jnp.int4)
        assert_equal(self.jm.take_labels(scores, jnp.array([1, 0])).astype(int), [2, 3])

    @parameterized.parameters("set", "add", "subtract", "max", "min")
    def test_one_place(self, reduce):
        run = lambda x, i: jm.scatter(x, i, 1, reduce=reduce)
        self.assertEqual(kernels_in(run, self.x, 3), {("guard", "i1")})
        row = {"set": 1, "add": self.x[3] + 1, "subtract": self.x[3] - 1}
        row |= {"max": self.x[3].clip(min=1), "min": self.x[3].clip(max=1)}
        assert_same(
            jax.jit(run)(self.x, -47),
            np.where(np.arange(50)[:, None] == 3, np.float32(row[reduce]), self.x),
        )


@pytest.mark.skipif(_kernels.kernels_for("cuda") is None, reason="built without CUDA")
@pytest.mark.parametrize("length", [64, 4096])
def test_cuda_leaves_many_tiny_items_to_xla(length):
    x, mask = jnp.zeros((300, length)), jnp.zeros((300, length), bool)
    run = lambda x, mask: jm.masked_select(jm.masked_scatter(x, mask, x), mask, size=length)
    text = jax.jit(jax.vmap(run)).trace(x, mask).lower(lowering_platforms=("cuda",)).as_text()
    expected = set() if length == 64 else {"count", "expand", "compact"}
    assert set(re.findall(r"@jaxmask_([a-z]+)_cuda", text)) == expected
