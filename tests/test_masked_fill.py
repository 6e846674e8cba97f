import itertools

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized
from jax.test_util import check_grads

import jaxmask as jm
from tests.backends import Case
from tests.util import (
    DTYPES,
    assert_equal,
    assert_same,
    assert_vmap_matches,
    broadcast_variants,
    mapped_subsets,
    normal,
    random_bits,
    random_mask,
)


class MaskedFill(Case):
    def test_every_pair_of_broadcast_shapes(self):
        shapes = broadcast_variants((3, 5, 2, 3))
        masks = [random_mask(self.rng, shape) for shape in shapes]
        fill_all = jax.jit(lambda x, masks: [jm.masked_fill(x, mask, -1) for mask in masks])
        for shape in shapes:
            x = normal(self.rng, shape)
            for out, mask in zip(fill_all(x, masks), masks, strict=True):
                assert_same(out, np.where(mask, np.float32(-1), x))

    def test_two_way_broadcast(self):
        self.assertEqual(jm.masked_fill(jnp.ones((3, 1, 5)), [[1], [0]], 0).shape, (3, 2, 5))

    @parameterized.parameters(DTYPES)
    def test_dtype(self, dtype):
        self.enable_x64_for(dtype)
        x, value = (random_bits(self.rng, 99, dtype) for _ in range(2))
        mask = random_mask(self.rng, 99)
        assert_same(jm.masked_fill(x, mask, value), np.where(mask, value, x))
        assert_same(jm.masked_fill(x, mask, 1), np.where(mask, np.ones_like(x), x))

    @parameterized.parameters(
        (-1e9, "float16", "-65504.0 to 65504.0"),
        (65520, "float16", "65504"),
        (1e39, "float32", "3.40"),
        (10**400, "float32", "3.40"),
        (1e39j, "complex64", "3.40"),
        (1j, "float32", "3.40"),
        (np.finfo("float32").min, "bfloat16", "3.38"),
        (-np.inf, "float8_e4m3fn", "448"),
        (1000, "float8_e4m3fn", "448"),
        (100, "float4_e2m1fn", "6.0"),
        (300, "int8", "-128 to 127"),
        (1.5, "int8", "whole numbers"),
        (-1, "uint32", "0 to 4294967295"),
        (2**31, "int32", "2147483647"),
        (np.nan, "int32", "whole numbers"),
        (np.inf, "int32", "whole numbers"),
        (2, "bool", "0 to 1"),
    )
    def test_value_that_does_not_fit(self, value, dtype, message):
        with self.assertRaisesRegex(ValueError, f"does not fit in {dtype}.*{message}"):
            jm.masked_fill(np.ones(2, jnp.dtype(dtype)), [True, False], value)

    def test_concrete_arrays_are_checked_too(self):
        for value in (np.array(300), jnp.array(300), np.float32(1.5)):
            with self.assertRaisesRegex(ValueError, "does not fit in int8"):
                jax.jit(lambda x, value=value: jm.masked_fill(x, x > 0, value))(jnp.ones(2, "int8"))

    @parameterized.parameters(
        (np.float32(1), "bfloat16"),
        (65519, "float16"),
        (-np.inf, "float16"),
        (np.nan, "float8_e4m3fn"),
        (2.0, "int8"),
        (2**32 - 1, "uint32"),
        (True, "float32"),
    )
    def test_value_that_fits(self, value, dtype):
        dtype = jnp.dtype(dtype)
        out = jm.masked_fill(np.zeros(1, dtype), [True], value)
        assert_same(out, np.array([value]).astype(dtype))

    def test_sign_of_zero_is_kept(self):
        for zero in (0.0, -0.0):
            assert_same(jm.masked_fill(jnp.ones(()), True, zero), np.float32(zero))

    def test_complex_array_into_real(self):
        with self.assertRaisesRegex(TypeError, "complex64, which float32 cannot hold"):
            jm.masked_fill(jnp.ones(2), [True, False], jnp.ones(2, jnp.complex64))

    def test_gradients(self):
        self.enable_x64_for("float64")
        mask = random_mask(self.rng, (2, 1, 4))
        fill = lambda x, value: jm.masked_fill(x, mask, value) ** 2
        check_grads(fill, (self.rng.random((3, 4)), self.rng.random(4)), order=2)

    def test_vmap(self):
        operands = normal(self.rng, (3, 4)), random_mask(self.rng, (3, 4)), normal(self.rng, 3)
        for in_axes in itertools.chain(mapped_subsets(3), [(1, 1, 0)]):
            assert_vmap_matches(
                jm.masked_fill, lambda x, m, v: np.where(m, v, x), in_axes, *operands
            )

    def test_broadcast_mask_is_not_written_out(self):
        x, mask = jnp.ones((16, 64, 64)), jnp.eye(64, dtype=bool)
        program = jax.jit(lambda x, mask: jm.masked_fill(x, mask, 0)).lower(x, mask).compile()
        self.assertLess(program.memory_analysis().temp_size_in_bytes, x.size)
        assert_equal(program(x, mask)[3], 1 - np.eye(64))
