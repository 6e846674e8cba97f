import math

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized
from jax.test_util import check_grads

import jaxmask
from jaxmask import _quantile_position as positions
from tests.backends import BackendCase, Case, on_each_kind_of_backend
from tests.reference.order import snapped_position
from tests.util import assert_equal, assert_fails, assert_same, normal, random_mask

METHODS = ["linear", "lower", "higher", "midpoint", "nearest"]


@on_each_kind_of_backend
class Quantile(BackendCase):
    @parameterized.parameters(METHODS)
    def test_agrees_with_numpy(self, method):
        q = [0, 0.1, 0.25, 0.5, 0.7, 1]
        x, where = normal(self.rng, (12, 11, 2)), random_mask(self.rng, (12, 11, 2), 0.7)
        x[0, 3, 1], holed = np.nan, np.where(where, x, np.nan)
        holed[0, 3, 1] = np.nan
        for actual, expected in [
            (self.jm.quantile(x, q, 1, method=method), np.quantile(x, q, 1, method=method)),
            (
                self.jm.nanquantile(x, q, 1, method=method, where=where, keepdims=True),
                np.nanquantile(holed, q, 1, method=method, keepdims=True),
            ),
            (
                self.jm.nanmedian(holed, 1, method=method),
                np.nanquantile(holed, 0.5, 1, method=method),
            ),
            (self.jm.quantile(x[1:], 0.3, method=method), np.quantile(x[1:], 0.3, method=method)),
        ]:
            self.assertEqual((actual.shape, actual.dtype), (expected.shape, np.float32))
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)

    def test_infinity(self):
        assert_equal(self.jm.quantile([0, np.inf], [0, 0.6, 1]), [0, np.inf, np.inf])
        assert_equal(self.jm.quantile([-np.inf, 0], [0, 1 - 1e-12, 1]), [-np.inf, -np.inf, 0])
        assert_equal(self.jm.quantile([-np.inf, np.inf], [0, 0.5, 1]), [-np.inf, np.nan, np.inf])
        assert_equal(self.jm.quantile([np.inf, np.inf], [0, 0.5, 1]), [np.inf] * 3)

    def test_overflow(self):
        median = lambda x: self.jm.median(x, method="linear")
        assert_same(median(np.float32([3e38, 3e38])), np.float32(3e38))
        assert_equal(median(np.float32([-3e38, 3e38])), 0)
        assert_same(median(np.float16([60000, 65504])), np.float16(62752))
        assert_same(median(np.int8([-128, 127])), np.float32(-0.5))

    def test_nearest_rounds_half_to_even(self):
        assert_equal(self.jm.quantile([0, 1, 2, 3], 0.5, method="nearest"), 2)
        assert_equal(self.jm.quantile([0, 1], 0.5, method="nearest"), 0)

    def test_float32_q_is_snapped(self):
        lower = lambda q: self.jm.quantile(jnp.arange(11), q, method="lower")
        assert_equal(jax.jit(lower)(jnp.float32(0.7)), 7)
        assert_equal(lower(jnp.float32(0.7)), 7)

    def test_q_out_of_range(self):
        x = jnp.arange(3.0)
        with self.assertRaisesRegex(ValueError, "q must be between 0 and 1; got 1.5"):
            self.jm.quantile(x, [0.5, 1.5])
        assert_fails("got -0.25", jax.jit(self.jm.quantile), x, -0.25)
        assert_fails("got nan", jax.jit(jax.grad(self.jm.quantile)), x, np.nan)
        dropping = lambda q: self.jm.quantile(x, q, mode="drop")
        for function in (dropping, jax.jit(dropping)):
            assert_equal(function(np.float32([0.5, 1.5, np.nan])), [1, np.nan, np.nan])

    def test_gradients(self):
        self.enable_x64_for("float64")
        x, q = self.rng.permutation(20).reshape(2, 10) ** 1.5 / 50, np.array([0.13, 0.14, 0.8])
        check_grads(jax.jit(lambda x, q: self.jm.quantile(x, q, 1) ** 2), (x, q), order=2)

    def test_gradient_beside_infinity_and_nan(self):
        x = jnp.array([1, 3, np.inf, np.nan])
        assert_equal(jax.grad(self.jm.nanquantile)(x, 0.25), [0.5, 0.5, 0, 0])
        assert_equal(jax.grad(self.jm.nanquantile)(x, 0.75), [0, 0.5, 0.5, 0])

    def test_vmap_over_q(self):
        x, q = normal(self.rng, (3, 40)), self.rng.random((4, 2), np.float32)
        actual = jax.vmap(lambda q: self.jm.quantile(x, q, 1))(q)
        np.testing.assert_allclose(actual, np.quantile(x, q, 1), atol=1e-5)


class Positions(Case):
    def check(self, digits, last, expected):
        place = jax.jit(positions.position, static_argnums=2)(digits, last, np.dtype("float32"))
        assert_equal(place.lower, [math.floor(p) for p in expected])
        assert_equal(place.whole, [p == math.floor(p) for p in expected])
        assert_equal(np.add(place.lower, place.rounds_up), [round(p) for p in expected])
        np.testing.assert_allclose(place.weight, [float(p % 1) for p in expected], atol=1e-6)

    def samples(self):
        """Mostly q that should, but for rounding, land on a whole or half rank."""
        last = (2.0 ** self.rng.uniform(0, 31, 6000)).astype(np.int32)
        q = self.rng.integers(0, 2 * last.astype(int) + 1) / (2.0 * last)
        q[:1000], last[:1000] = (
            self.rng.integers(0, 101, 1000) / 100,
            self.rng.integers(0, 300, 1000),
        )
        q[1000:2000] = self.rng.random(1000) ** 8
        return q, last

    def test_float64_q_takes_numpys_position(self):
        q, last = self.samples()
        self.check(positions.digits_of(q, 0 * q, np), last, q * last)

    def test_float32_q_takes_the_snapped_product(self):
        q, last = self.samples()
        q = q.astype(np.float32)
        digits = jax.jit(
            lambda q: positions.digits_of(q, positions.rounding_error(q, q.dtype, jnp), jnp)
        )
        self.check(
            digits(q), last, [snapped_position(a, int(b)) for a, b in zip(q, last, strict=True)]
        )

    def test_rows_beyond_float32(self):
        x = jnp.arange(2**24 + 2)
        lower = lambda q: jaxmask.quantile(x, q, method="lower")
        assert_equal(
            [lower(1), jax.jit(lambda x, q: jaxmask.quantile(x, q, method="lower"))(x, 1.0)],
            [2**24 + 1] * 2,
        )

    def test_no_quantiles(self):
        for method in ("linear", "midpoint", "lower"):
            found = jaxmask.quantile(jnp.ones((3, 4)), jnp.zeros(0), 1, method=method)
            self.assertEqual(found.shape, (0, 3))

    def test_very_many_quantiles(self):
        x, q = normal(self.rng, 100_000), self.rng.random(50_000)
        expected = np.interp(q * 99_999, np.arange(100_000), np.sort(x))
        np.testing.assert_allclose(jaxmask.quantile(x, q), expected, atol=1e-6)
