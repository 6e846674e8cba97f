"""The scatters under JAX's transforms."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized
from jax.test_util import check_grads

from tests.backends import BackendCase, on_each_kind_of_backend
from tests.reference import scatter as reference
from tests.test_scatter_kernels import FORMS, operand
from tests.util import assert_equal, assert_vmap_matches, mapped_subsets


@on_each_kind_of_backend
class Gradients(BackendCase):
    def setUp(self):
        super().setUp()
        self.enter_context(jax.enable_x64())

    @parameterized.parameters(FORMS)
    def test_second_order(self, reduce, include_self):
        x, updates = operand(self.rng, (4, 2), "float64"), operand(self.rng, (7, 2), "float64")
        options = {"reduce": reduce, "include_self": include_self, "mode": "drop"}
        scatter = lambda x, u: self.jm.scatter(x, np.array([0, 2, 0, 9, -4, 2, 1]), u, **options)
        check_grads(jax.jit(scatter), (x, updates), order=2, eps=1e-6)

    @parameterized.parameters("set", "mean", "multiply", "reverse_divide", "min")
    def test_own_index_for_each_column(self, reduce):
        dtype = "float64" if reduce == "min" else "complex128"
        x, updates = operand(self.rng, (2, 3, 2), dtype), operand(self.rng, (2, 5, 2), dtype)
        indices = self.rng.integers(-3, 4, updates.shape)
        scatter = functools.partial(self.jm.scatter_along_axis, axis=1, reduce=reduce, mode="drop")
        check_grads(jax.jit(lambda x, u: scatter(x, indices, u)), (x, updates), order=1, eps=1e-6)

    @parameterized.parameters("set", "add", "divide", "max")
    def test_one_operand_at_a_time_under_vmap(self, reduce):
        x, row = operand(self.rng, (3, 2), "float64"), operand(self.rng, 2, "float64")
        indices = np.array([[0, 0, 1], [2, 1, 2]])
        scatter = jax.vmap(functools.partial(self.jm.scatter, reduce=reduce), (None, 0, None))
        check_grads(jax.jit(lambda x: scatter(x, indices, row)), (x,), order=1, eps=1e-6)
        check_grads(jax.jit(lambda row: scatter(x, indices, row)), (row,), order=1, eps=1e-6)

    @parameterized.parameters(
        ("set", [0], [0, 0], [1, 2], [0], [0, 1]),
        ("multiply", [2], [0, 0], [3, 5], [15], [10, 6]),
        ("multiply", [2], [0, 0], [0, 3], [0], [6, 0]),
        ("multiply", [1], [0, 0], [2.0**-100, 2.0**-100], [0], [2.0**-100, 2.0**-100]),
        ("multiply", [1], [0] * 50, [0] + [10] * 49, [0], [np.inf] + [0] * 49),
        ("multiply", [0], [0] * 50, [10] * 49 + [0], [0], [0] * 50),
        ("multiply", [1e-30], [0] * 3, [1e20, 1e20, 1e-10], [1e30], [1e-20, 1e-20, 1e10]),
        ("multiply", [2], [0, 5], [3, np.nan], [3], [2, 0]),
        ("divide", [2], [0, 5], [4, 0], [0.25], [-0.125, 0]),
        ("reverse_divide", [2, 0], [0], [0], [0, 1], [0.5]),
        ("max", [3], [0, 0], [3, 3], [1 / 3], [1 / 3, 1 / 3]),
        ("max", [3], [0, 0], [np.nan, 5], [0], [1, 0]),
        ("add", [0, 0], [0, 5], [1, 1], [1, 1], [1, 0]),
    )
    def test_known_gradient(self, reduce, x, indices, updates, x_bar, updates_bar):
        total = lambda x, u: self.jm.scatter(x, indices, u, reduce=reduce, mode="drop").sum()
        # Forward mode multiplies an infinite slope by the zeros of the other directions.
        for jacobian in (jax.jacrev, jax.jacfwd)[: 1 + np.isfinite(updates_bar).all()]:
            actual = jax.jit(jacobian(total, (0, 1)))(np.float32(x), np.float32(updates))
            np.testing.assert_allclose(actual[0], x_bar, rtol=1e-6)
            np.testing.assert_allclose(actual[1], updates_bar, rtol=1e-6)

    def test_ties_without_x(self):
        total = lambda x, u: self.jm.scatter(x, [0, 0], u, reduce="max", include_self=False).sum()
        x_bar, updates_bar = jax.grad(total, (0, 1))(jnp.full(2, 3.0), jnp.full(2, 3.0))
        assert_equal(x_bar, [0, 1])
        assert_equal(updates_bar, [0.5, 0.5])

    def test_hessian_of_a_product_of_zeros(self):
        product = lambda u: self.jm.scatter(jnp.ones(1), [0, 0, 0], u, reduce="multiply")[0]
        hessian = jax.jit(jax.hessian(product))(jnp.array([0.0, 0.0, 5.0]))
        assert_equal(hessian, [[0, 5, 0], [5, 0, 0], [0, 0, 0]])

    def test_factors_of_a_long_run(self):
        updates, indices = operand(self.rng, 300, "float64"), self.rng.integers(2, size=300)
        total = lambda u: self.jm.scatter(jnp.ones(2), indices, u, reduce="multiply").sum()
        products = np.array([updates[indices == i].prod() for i in range(2)])
        np.testing.assert_allclose(jax.grad(total)(updates), products[indices] / updates)

    def test_narrow_gradients_accumulate_in_float32(self):
        ones = jnp.ones(1000, jnp.bfloat16)
        spread = lambda u: self.jm.scatter(ones, np.arange(1000), u, reduce="add").sum()
        assert_equal(jax.grad(spread)(ones[0]), 1000)
        pick = lambda x: jax.vmap(self.jm.kthvalue, (None, 0))(x, np.ones(1000, int)).values.sum()
        assert_equal(jax.grad(pick)(jnp.arange(2, dtype=jnp.bfloat16)), [1000, 0])

    def test_scan_and_checkpoint(self):
        indices = self.rng.integers(4, size=(3, 5))

        @jax.jit
        def run(x, updates):
            step = lambda x, i: (jnp.sin(self.jm.scatter(x, i, updates, reduce="mean")), None)
            return jax.lax.scan(jax.checkpoint(step), x, indices)[0]

        check_grads(run, (self.rng.random(4), self.rng.random(5)), order=1)


@on_each_kind_of_backend
class Batching(BackendCase):
    @parameterized.parameters([*mapped_subsets(3), (2, 1, 2), (1, None, 0)])
    def test_vmap(self, *in_axes):
        shapes = [(3, 5, 2), (3, 6, 2), (3, 6, 2)]
        operands = [self.rng.integers(-5, 5, shape, np.int32) for shape in shapes]

        def all_three(library, x, indices, updates):
            return (
                library.scatter(x, indices[:, 0], updates, reduce="reverse_subtract"),
                library.scatter_nd(x, indices % 2, updates[:, 0]),
                library.scatter_along_axis(x, indices, updates, 0, reduce="max"),
            )

        ours, theirs = (functools.partial(all_three, library) for library in (self.jm, reference))
        assert_vmap_matches(ours, theirs, in_axes, *operands)
