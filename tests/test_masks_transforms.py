"""The mask operators under JAX's transforms."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized
from jax.test_util import check_grads

from tests.backends import BackendCase, on_each_kind_of_backend
from tests.reference import masks as reference
from tests.util import (
    assert_equal,
    assert_same,
    assert_vmap_matches,
    loop,
    mapped_subsets,
    normal,
    random_bits,
    random_mask,
)

T, F = True, False


@on_each_kind_of_backend
class Gradients(BackendCase):
    def setUp(self):
        super().setUp()
        self.enter_context(jax.enable_x64())

    @parameterized.parameters(
        ((3, 4), (3, 4), 12, "raise", "float64"),
        ((3, 4), (3, 4), 3, "drop", "complex128"),
        ((5, 3), (5, 1), 6, "drop", "float64"),
        ((1, 4), (3, 1), 11, "raise", "float64"),
    )
    def test_second_order(self, shape, mask_shape, size, mode, dtype):
        x, source = normal(self.rng, shape, dtype), normal(self.rng, size, dtype)
        mask = np.arange(np.prod(mask_shape)).reshape(mask_shape) % 3 != 1

        @jax.jit
        def both(x, source, fill):
            return (
                self.jm.masked_scatter(x, mask, source, mode=mode) ** 2,
                self.jm.masked_select(x, mask, size=size, fill_value=fill, mode=mode) ** 2,
            )

        check_grads(both, (x, source, normal(self.rng, (), dtype)), order=2)

    @parameterized.parameters(mapped_subsets(3))
    def test_through_vmap(self, *in_axes):
        x, mask, source = (
            batch if axis == 0 else batch[0]
            for batch, axis in zip(
                [self.rng.random((2, 5)), random_mask(self.rng, (2, 5)), self.rng.random((2, 2))],
                in_axes,
                strict=True,
            )
        )
        scatter = jax.vmap(functools.partial(self.jm.masked_scatter, mode="drop"), in_axes)
        check_grads(jax.jit(lambda x: scatter(x, mask, source)), (x,), order=1)
        check_grads(jax.jit(lambda source: scatter(x, mask, source)), (source,), order=1)

    def test_surplus_gets_no_gradient(self):
        total = lambda x, source: self.jm.masked_scatter(x, [F, T, T], source).sum()
        x_bar, source_bar = jax.grad(total, (0, 1))(jnp.ones(3), jnp.ones(4))
        assert_equal(x_bar, [1, 0, 0])
        assert_equal(source_bar, [1, 1, 0, 0])

    def test_token_at_the_first_position(self):
        is_image = np.array([[T], [F], [F]])
        merge = lambda images: self.jm.masked_scatter(jnp.zeros((3, 2)), is_image, images)
        padded = jnp.array([[1.0, 2.0], [9.0, 9.0]])
        assert_equal(merge(padded), [[1, 2], [0, 0], [0, 0]])
        assert_equal(jax.grad(lambda i: merge(i).sum())(padded), [[1, 1], [0, 0]])

    def test_jacobians_and_transpose(self):
        select = lambda x: self.jm.masked_select(x, np.array([F, T, T]), size=3)
        jacobian = [[0, 1, 0], [0, 0, 1], [0, 0, 0]]
        assert_equal(jax.jacfwd(select)(jnp.ones(3)), jacobian)
        assert_equal(jax.jacrev(select)(jnp.ones(3)), jacobian)
        assert_equal(jax.linear_transpose(select, jnp.ones(3))(jnp.arange(1.0, 4)), [[0, 1, 2]])

    def test_scan_and_checkpoint(self):
        masks = random_mask(self.rng, (3, 6))

        @jax.jit
        def run(x, source):
            step = lambda x, mask: (jnp.sin(self.jm.masked_scatter(x, mask, source * x)), None)
            return jax.lax.scan(jax.checkpoint(step), x, masks)[0]

        expected, source = x, source = self.rng.random((2, 6))
        for mask in masks:
            expected = np.sin(reference.masked_scatter(expected, mask, source * expected))
        np.testing.assert_allclose(run(x, source), expected)
        check_grads(run, (x, source), order=1)


@on_each_kind_of_backend
class Batching(BackendCase):
    def operands(self, *batch):
        shape = (*batch, 4, 5)
        return normal(self.rng, shape), random_mask(self.rng, shape, 0.3), normal(self.rng, shape)

    @parameterized.parameters([*mapped_subsets(3), (2, 1, 0), (None, 2, 1)])
    def test_scatter(self, *in_axes):
        scatter = lambda x, mask, source: self.jm.masked_scatter(x, mask, source[:3])
        assert_vmap_matches(scatter, reference.masked_scatter, in_axes, *self.operands(3))

    @parameterized.parameters([*mapped_subsets(2), (2, 1)])
    def test_select_and_nonzero(self, *in_axes):
        assert_vmap_matches(
            lambda x, m: (self.jm.masked_select(x, m, size=15), self.jm.nonzero(m, size=15)),
            lambda x, m: (reference.masked_select(x, m, 15), reference.nonzero(m, 15)),
            in_axes,
            *self.operands(3)[:2],
        )

    def test_nested(self):
        """Covers an operand that is shared along the middle one of three batch axes."""
        x, mask, source = self.operands(2, 3, 2)
        levels = [(0, 0, None), (None, 0, 0), (0, None, None)]
        actual, expected = self.jm.masked_scatter, reference.masked_scatter
        for in_axes in reversed(levels):
            actual, expected = jax.vmap(actual, in_axes), functools.partial(loop, expected, in_axes)
        operands = x[:, 0], mask[:, :, 0], source[0, :, 0]
        assert_equal(actual(*operands), expected(*operands))

    @parameterized.product(length=[7, 42, 64, 150], dtype=["int8", "float32"])
    def test_a_short_source_does_not_run_into_the_next(self, length, dtype):
        x, source = (random_bits(self.rng, (30, n), dtype) for n in (length, length // 3))
        mask = self.rng.random(x.shape) < np.linspace(0, 1, 30)[:, None]
        actual = jax.vmap(functools.partial(self.jm.masked_scatter, mode="drop"))(x, mask, source)
        assert_same(actual, np.stack(list(map(reference.masked_scatter, x, mask, source))))

    def test_empty_batch(self):
        x, mask, source = self.operands(0)
        out = jax.vmap(self.jm.masked_scatter)(x, mask, source[:, :1])
        self.assertEqual(out.shape, x.shape)
