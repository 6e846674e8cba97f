"""A platform that has no kernels, such as a TPU: the jnp lowering, and checks by host callback."""

import jax
import jax.numpy as jnp
from absl.testing import parameterized

import jaxmask as jm
from jaxmask import _kernels
from tests.backends import Case
from tests.util import assert_equal, assert_fails


class WithoutKernels(Case):
    def setUp(self):
        super().setUp()
        self.enter_context(jax.default_device(jax.devices("cpu")[0]))
        self.enter_context(_kernels.cpu_kernels(None))

    def test_eager_check(self):
        assert_equal(jm.scatter(jnp.zeros(2), jnp.array([1]), 5), [0, 5])
        with self.assertRaisesRegex(IndexError, "scatter: 1 of the indices"):
            jm.scatter(jnp.zeros(2), jnp.array([2]), 5)

    @parameterized.parameters([(jax.jit,), (jax.vmap,)])
    def test_transformed_check(self, transform):
        run = transform(lambda x: jm.masked_select(x, x > 0, size=2))
        assert_equal(run(jnp.array([[1, 0, 2]])).ravel(), [1, 2])
        assert_fails("selects 3 elements", run, jnp.ones((1, 3)))

    def test_ffi_never_falls_back(self):
        with self.assertRaisesRegex(ValueError, "there are no kernels for cpu"):
            jm.median(jnp.ones(3), implementation="ffi")
