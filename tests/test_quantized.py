"""Quantization, and writes into quantized arrays."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized

import jaxmask as jm
from jaxmask._primitives.quantize import rounded_reciprocal
from tests.backends import BackendCase, Case, on_each_kind_of_backend, on_every_backend
from tests.indices import draw_index, draw_values_shape, with_traced_arrays
from tests.reference.quantized import quantized
from tests.util import (
    assert_equal,
    assert_same,
    assert_vmap_matches,
    broadcast_variants,
    mapped_subsets,
    normal,
    random_bits,
    random_mask,
)

STORED = ["int8", "uint8", "int16", "int32", "int4"]


@on_every_backend
class Rule(BackendCase):
    @parameterized.parameters(STORED)
    def test_ties_limits_and_specials(self, dtype):
        if dtype == "int4" and self.backend != "jnp":
            with self.assertRaisesRegex(ValueError, "no kernels for int4"):
                self.jm.quantize(1.0, 1, 0, dtype)
            return
        limits = jnp.iinfo(dtype)
        ends = np.add.outer([limits.min, 0, limits.max], np.arange(-4, 4, 0.5)).ravel()
        specials = [np.inf, -np.inf, np.nan, -0.0, 3e38, 2**31 - 128, 2**31, -(2**31) - 256]
        for scale, zero_point in [(1, 1), (0.1, 0), (1 / 3, limits.max), (7e-3, limits.min)]:
            x = np.concatenate(
                [np.float32([*ends * scale, *specials]), random_bits(self.rng, 200, "float32")]
            )
            x = np.where(abs(x) < 1e-30, 0, x)
            expected = quantized(x, scale, zero_point, dtype)
            run = lambda x, s=scale, z=zero_point: self.jm.quantize(x, s, z, dtype).values
            for actual in (run(x), jax.jit(run)(x), jax.jit(run)(x, scale, zero_point)):
                assert_same(actual, expected)

    @parameterized.parameters([((3, 2, 68),), ((2, 70, 3),)])
    def test_parameters_of_every_shape(self, shape):
        x, shapes = 30 * normal(self.rng, shape), broadcast_variants(shape)[:8]
        for scale_shape, zero_shape in zip(2 * shapes, shapes + shapes[::-1], strict=True):
            scale = np.float32(self.rng.uniform(0.1, 1, scale_shape))
            zero_point = self.rng.integers(-9, 9, zero_shape)
            expected = quantized(x, scale, zero_point, "int8")
            assert_same(self.jm.quantize(x, scale, zero_point).values, expected)

    def test_traced_zero_point_out_of_range_saturates(self):
        run = jax.jit(lambda x, z: self.jm.quantize(x, 1, z).values)
        assert_equal(
            run(jnp.zeros((2, 64)), np.array([[2**23], [-(2**22) - 9]]))[:, 0], [127, -128]
        )

    @parameterized.parameters([(axes,) for axes in mapped_subsets(3)])
    def test_vmap(self, axes):
        assert_vmap_matches(
            lambda *operands: self.jm.quantize(*operands).values,
            lambda *operands: quantized(*operands, "int8"),
            axes,
            30 * normal(self.rng, (3, 72)),
            np.float32([0.1, 0.3, 2]),
            np.int32([0, -5, 100]),
        )


class Quantize(Case):
    def test_known_values(self):
        assert_equal(jm.quantize(2.5, 1, 1).values, 3)
        assert_equal(jm.quantize(1.55, 0.1).values, 16)
        assert_equal(jm.quantize(jnp.full(11, 1e10), 1, 3, jnp.uint8).values, [255] * 11)
        assert_equal(jm.quantize(np.array([2**40]), 1).values, [127])

    @parameterized.parameters("bfloat16", "float16")
    def test_leaves_converted_with_the_rest_of_a_pytree(self, dtype):
        q = jm.quantize(np.zeros((4, 128), np.float32), 0.5, 1)
        q = jax.tree.map(lambda a: a.astype(dtype if a.dtype == np.float32 else np.int8), q)
        written = jm.index_put(q, slice(2), np.full((2, 128), 3, np.float32))
        assert_equal(written.values[:, -1], [7, 7, 1, 1])

    def test_token_of_zeros_with_its_own_scale(self):
        by_absmax = jax.jit(lambda x: jm.quantize(x, abs(x).max() / 100, 3).values)
        assert_equal(by_absmax(jnp.zeros(2)), [3, 3])

    def test_jit_does_not_regroup_the_product(self):
        x = np.float32(np.arange(-30000, 30000) + 0.5) * np.float32(0.1 / 3)
        run = lambda x: jm.quantize(x * 3, 0.1, dtype=jnp.int16).values
        assert_same(jax.jit(run)(x), quantized(x * np.float32(3), 0.1, 0, "int16"))

    def test_dequantize(self):
        q = jm.QuantizedArray(np.uint8([[0, 255], [3, 4]]), [[0.5], [2.0]], [255, 0])
        assert_same(jm.dequantize(q), np.float32([[-127.5, 127.5], [-504, 8]]))
        q = jm.QuantizedArray(
            np.int32([2**31 - 1, -(2**31), 2**31 - 2]),
            1,
            np.array([-(2**31), 2**31 - 1, 2**31 - 1]),
        )
        assert_equal(jm.dequantize(q), [2.0**32, -(2.0**32), -1])

    @parameterized.parameters(
        (ValueError, "positive and finite", {"scale": 0}),
        (ValueError, "got -1", {"scale": np.array([1, -1.0])}),
        (ValueError, "positive and finite", {"scale": np.nan}),
        (ValueError, "positive and finite", {"scale": 1e39}),
        (ValueError, r"\[-128, 127\] for int8; got 128", {"zero_point": 128}),
        (ValueError, r"shape \(3,\), which does not broadcast", {"scale": np.ones(3)}),
        (TypeError, "zero_point integers", {"zero_point": 0.5}),
        (TypeError, "stored dtype", {"dtype": jnp.float32}),
    )
    def test_mistake(self, error, message, options):
        with self.assertRaisesRegex(error, message):
            jm.quantize(jnp.ones((3, 2)), **{"scale": 1, **options})


class Pytree(Case):
    def test_stored_form(self):
        """Checkpoints hold these names, dtypes and shapes."""
        q = jm.quantize(jnp.ones((3, 2)), [0.5, 0.25])
        stored = {
            jax.tree_util.keystr(k): (a.dtype.name, a.shape)
            for k, a in jax.tree.leaves_with_path(q)
        }
        assert stored == {
            ".values": ("int8", (3, 2)),
            ".scale": ("float32", (1, 2)),
            ".zero_point": ("int32", (1, 1)),
        }
        assert (q.shape, q.dtype) == ((3, 2), np.int8)
        assert repr(q) == "QuantizedArray(int8[3,2], scale=float32[1,2], zero_point=0)"
        self.assertNotIn(b"jaxmask._", pickle.dumps(q))
        assert_equal(jm.dequantize(pickle.loads(pickle.dumps(q))), np.ones((3, 2)))

    def test_scalars_follow_any_axis_and_survive_a_checkpoint(self):
        x = np.float32([[1, 100], [1, 100]])
        by_column = jax.vmap(lambda c: jm.quantize(c, c.max()), in_axes=1, out_axes=1)(x)
        assert_equal(jm.dequantize(jm.QuantizedArray(*jax.tree.leaves(by_column))), x)
        assert_equal(jax.vmap(jm.dequantize, 1, 1)(by_column), x)
        write = lambda q, _: (jm.index_put(q, (0, 1), 300.0), None)
        assert_equal(jm.dequantize(jax.lax.scan(write, by_column, length=2)[0])[0], [1, 300])

    def test_a_parameter_that_could_be_on_either_axis_is_refused(self):
        q = jm.quantize(jnp.ones((2, 2, 2)), jnp.array([[1.0], [0.5]]))
        with self.assertRaisesRegex(ValueError, "cannot tell which axes"):
            jax.vmap(jm.dequantize, (jm.QuantizedArray(2, None, None),))(q)

    def test_shared_parameters_cannot_be_changed(self):
        scale = jm.quantize(jnp.ones(2), 0.5).scale
        with self.assertRaisesRegex(ValueError, "read-only"):
            scale *= 4

    def test_parameters_stay_lined_up_under_vmap_and_scan(self):
        """All axes are equally long, so that a parameter on the wrong one would still broadcast."""
        x, scales = np.full((2, 2, 2), 8.0), np.array([[1.0, 2.0], [4.0, 8.0]])
        for scale in (scales, scales[0]):
            assert_equal(jm.dequantize(jax.vmap(jm.quantize)(x, scale)), x)
            stacked = jax.lax.map(lambda pair: jm.quantize(*pair), (x, scale))
            assert_equal(jm.dequantize(jm.masked_fill(stacked, np.array([True, False]), 8)), x)
            assert_equal(jax.vmap(jm.dequantize)(stacked), x)
        by_row = jax.vmap(jm.dequantize, (jm.QuantizedArray(0, None, None),))
        assert_equal(by_row(jm.quantize(x, scales[0])), x)


@on_each_kind_of_backend
class Writes(BackendCase):
    def draw(self, shape, dtype):
        some = lambda: draw_values_shape(
            self.rng, [1 if self.rng.random() < 0.3 else n for n in shape]
        )
        values = np.asarray(self.rng.integers(0, 7, shape)).astype(jnp.dtype(dtype))
        return jm.QuantizedArray(
            values, 0.05 + self.rng.random(some()), self.rng.integers(0, 5, some())
        )

    @parameterized.parameters(STORED)
    def test_random_expressions(self, dtype):
        options = {"implementation": None if dtype == "int4" else self.implementation}
        for _ in range(10):
            shape, index = draw_index(self.rng)
            q = self.draw(shape, dtype)
            scale, zero_point = (np.broadcast_to(p, shape)[index] for p in (q.scale, q.zero_point))
            values = 9 * normal(self.rng, draw_values_shape(self.rng, np.shape(scale)))
            expected = np.array(q.values)
            expected[index] = quantized(values, scale, zero_point, dtype)
            run = lambda index, _, q=q, values=values: jm.at(q)[index].set(values, **options)
            with self.subTest(shape=shape, index=index, q=q, values=values.shape):
                out = with_traced_arrays(run, index)
                assert_same(out.values, expected)
                assert_same(out.scale, q.scale)

    @parameterized.parameters(STORED)
    def test_masked_fill(self, dtype):
        q, mask = self.draw((4, 5), dtype), random_mask(self.rng, (2, 4, 1))
        for value in (-np.inf, 1.3, normal(self.rng, 5)):
            out = jax.jit(jm.masked_fill)(q, mask, value)
            assert_same(
                out.values, np.where(mask, quantized(value, q.scale, q.zero_point, dtype), q.values)
            )

    @parameterized.parameters(STORED)
    def test_masked_fill_of_a_constant(self, dtype):
        limits, mask = jnp.iinfo(dtype), np.array([True, False])
        values = [0.25, 0.75, -3, 1e300, -np.inf, np.nan, 2.0**30, np.float16(1.3), np.int64(2**40)]
        for scale, zero_point in [(0.5, 0), (0.1, limits.max), (1 / 3, limits.min)]:
            q = jm.QuantizedArray(jnp.ones(2, dtype), scale, int(zero_point))
            for value in values:
                with np.errstate(over="ignore"):
                    expected = quantized(np.float32([value, 0]), scale, zero_point, dtype)
                expected[1] = 1
                assert_same(jm.masked_fill(q, mask, value).values, expected)

    def test_a_subnormal_fill_is_the_same_under_jit(self):
        with jax.default_device(jax.devices("cpu")[0]):
            q, mask = jm.QuantizedArray(jnp.ones(1, "int8"), 2.0**-126, 0), np.array([True])
            for fill in (jm.masked_fill, jax.jit(jm.masked_fill)):
                assert_equal(fill(q, mask, 1e-38).values, [0])

    def test_untouched_integers_make_no_round_trip(self):
        q = jm.QuantizedArray(jnp.array([2**31 - 2, 0, 0]), 1, 0)
        out = self.jm.index_put(q, jnp.array([1, 2, 2]), jnp.array([3, 4, 5]))
        assert_equal(out.values, [2**31 - 2, 3, 5])

    def test_refused(self):
        q = jm.quantize(jnp.ones(2), 1)
        with self.assertRaisesRegex(TypeError, "can only be set"):
            self.jm.index_put(q, 0, 1.0, accumulate=True)
        with self.assertRaisesRegex(TypeError, "must be real numbers"):
            self.jm.index_put(q, ..., q)

    def test_cache_is_updated_in_place(self):
        def decode(cache, tokens):
            def step(cache, item):
                position, token = item
                return self.jm.index_put(cache, (np.arange(2), position), token), None

            return jax.lax.scan(step, cache, (jnp.arange(6).reshape(3, 2), tokens))[0]

        cache = jm.quantize(jnp.zeros((2, 4096, 64)), jnp.ones((2, 4096, 1)))
        compiled = jax.jit(decode, donate_argnums=0).lower(cache, jnp.ones((3, 2, 64))).compile()
        self.assertLess(compiled.memory_analysis().temp_size_in_bytes, cache.values.size // 16)
        assert_equal(
            compiled(cache, jnp.ones((3, 2, 64))).values[:, :6, 0], [[1, 0] * 3, [0, 1] * 3]
        )


def test_a_reciprocal_that_is_some_steps_off_is_mended():
    ends = np.int32([1, 127, 200, 253])[:, None] << 23
    edges = (ends + np.arange(-9, 9, dtype=np.int32)).clip(1 << 23, 253 << 23).ravel()
    drawn = np.random.default_rng(0).integers(1 << 23, 253 << 23, 50_000, np.int32)
    scale = np.concatenate([edges, drawn]).view(np.float32)
    exact = np.float32(1) / scale
    for error in range(-4, 5):
        estimate = (exact.view(np.int32) + error).view(np.float32)
        assert_same(jax.jit(rounded_reciprocal)(scale, estimate), exact)
