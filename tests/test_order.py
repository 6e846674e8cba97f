"""kthvalue, median, topk and topk_mask: axes, arguments, edge cases and transforms."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized
from jax.test_util import check_grads

import jaxmask
from tests.backends import BackendCase, Case, on_each_kind_of_backend
from tests.reference import order as reference
from tests.util import (
    assert_equal,
    assert_fails,
    assert_same,
    assert_vmap_matches,
    mapped_subsets,
    normal,
    random_mask,
)

T, F = True, False


@on_each_kind_of_backend
class Meaning(BackendCase):
    @parameterized.parameters([(a,) for a in (0, 1, -1, None, (), (1, 2), (2, 0), (0, 1, 3))])
    def test_axes(self, axis):
        x = self.rng.integers(-3, 4, (3, 4, 2, 5)).astype(np.float32)
        where = random_mask(self.rng, (4, 1, 5), 0.8)
        k = self.rng.integers(0, 4, x.sum(axis).shape[1:])

        @jax.jit
        def run(x, k, where):
            options = {"where": where, "mode": "drop"}
            return (
                tuple(self.jm.kthvalue(x, k, axis, largest=True, **options)),
                tuple(self.jm.median(x, axis, return_index=True, keepdims=True, **options)),
                self.jm.topk_mask(x, k, axis, **options),
            )

        kept = x.sum(axis, keepdims=True).shape
        expected = (
            reference.kthvalue(x, k, axis, True, where),
            tuple(part.reshape(kept) for part in reference.median(x, axis, where)),
            reference.topk_mask(x, k, axis, where=where),
        )
        jax.tree.map(assert_same, run(x, k, where), expected)

    def test_nan_bits(self):
        x = np.array([0x3F800000, 0x7FC00001, 0xFFC00000], np.uint32).view(np.float32)
        value, index = self.jm.median(x, return_index=True)
        assert_same(value, x[1])
        assert_equal(index, 1)
        assert_equal(self.jm.nanmedian(x), 1)

    def test_nan_sign(self):
        assert_equal(self.jm.topk(np.float32([1, -np.nan]), 1), [[np.nan], [1]])

    def test_ties(self):
        assert_equal(self.jm.kthvalue([7, 7, 7], 2).indices, 1)
        assert_equal(self.jm.kthvalue([7, 7, 7], 1, largest=True).indices, 0)
        assert_equal(self.jm.topk([7, 1, 1], 2, largest=False).indices, [1, 2])
        assert_equal(self.jm.topk_mask(jnp.ones(60, jnp.bfloat16), 50), np.arange(60) < 50)

    def test_integer_minimum(self):
        assert_equal(self.jm.kthvalue(np.int8([1, -128, 0]), 1).values, -128)

    def test_subnormals(self):
        x = np.float32([1e-40, 0, -1e-40])
        assert_equal(self.jm.kthvalue(x, 1).indices, 2)
        assert_equal(self.jm.topk_mask(x, 1, largest=False), [F, F, T])

    @parameterized.parameters("int4", "uint4", "float4_e2m1fn", "float8_e4m3fnuz", "float8_e8m0fnu")
    def test_unusual_dtypes(self, dtype):
        x = np.array([4, 1, 2]).astype(jnp.dtype(dtype))
        assert_same(self.jm.median(x), x[2])
        assert_equal(self.jm.topk_mask(x, 2), [T, F, T])

    def test_0d(self):
        x = jnp.float32(3)
        for axis in (0, -1):
            assert_equal(self.jm.kthvalue(x, 1, axis), [3, 0])
            assert_equal(self.jm.topk(x, 1, axis), [3, 0])
            assert_equal(self.jm.median(x, axis, keepdims=True), 3)
            assert_equal(self.jm.topk_mask(x, 1, axis), True)

    def test_empty(self):
        x = jnp.zeros((2, 0))
        assert_equal(self.jm.median(x, 1, return_index=True), [[np.nan] * 2, [0, 0]])
        assert_equal(self.jm.nanmedian(x, where=x > 0, method="linear"), np.nan)
        self.assertEqual(self.jm.median(x, 0).shape, (0,))
        self.assertEqual(self.jm.kthvalue(x.T, 2).values.shape, (0,))
        self.assertEqual(self.jm.topk(x, 0).indices.shape, (2, 0))
        self.assertEqual(self.jm.topk(jnp.ones((2, 30)), 0).indices.shape, (2, 0))
        self.assertEqual(self.jm.topk_mask(x, 3).shape, (2, 0))

    def test_k_of_any_integer_type(self):
        x = jnp.arange(300.0)
        assert_equal(self.jm.kthvalue(x, jnp.uint8(255)).indices, 254)
        assert_equal(self.jm.topk_mask(x, jnp.uint32(2**32 - 1)).sum(), 300)
        assert_equal(self.jm.topk_mask(x, 2**40).sum(), 300)
        assert_equal(self.jm.kthvalue(x, np.array(2**32 + 1), mode="drop").indices, 300)

    def test_bad_k_raises_everywhere(self):
        x, message = jnp.ones((2, 3)), "kthvalue: k=4 is out of range for a row of 3 elements"
        value = lambda x, k: self.jm.kthvalue(x, k).values.sum()
        with self.assertRaisesRegex(ValueError, f"^{message}"):
            value(x, jnp.array([1, 4]))
        for function in (jax.jit(value), jax.jit(jax.grad(value)), jax.vmap(value, (None, 0))):
            assert_fails(message, function, x, jnp.array([1, 4]))
        with self.assertRaisesRegex(ValueError, "k=2 is out of range for a row of 1 elements"):
            self.jm.kthvalue(x, 2, where=[[T, T, F], [F, T, F]])
        assert_fails("must not be negative; got k=-2", jax.jit(self.jm.topk_mask), x, -2)

    def test_empty_row_of_integers(self):
        x, where = jnp.ones((2, 2), int), np.array([[T, F], [F, F]])
        with self.assertRaisesRegex(ValueError, "a row has no elements, and int32 has no NaN"):
            self.jm.median(x, 1, where=where)
        assert_equal(self.jm.median(x, 1, where=where, mode="drop"), [1, 0])
        assert_equal(self.jm.median(x, 1, where=where, method="linear"), [1, np.nan])


@on_each_kind_of_backend
class Transforms(BackendCase):
    def test_gradients(self):
        self.enable_x64_for("float64")
        x, where = self.rng.permutation(24).reshape(2, 4, 3) / 7, random_mask(self.rng, (4, 3), 0.8)

        @jax.jit
        def run(x):
            return [
                self.jm.kthvalue(x, np.array([1, 2, 4]), 1).values ** 2,
                self.jm.median(x, (0, 1), where=where) ** 2,
                self.jm.topk(x, 2).values ** 2,
                jnp.where(self.jm.topk_mask(x, 5, None), x, 0),
            ]

        check_grads(run, (x,), order=2)

    def test_gradient_goes_to_the_returned_index(self):
        gradient = lambda f: jax.grad(lambda x: f(x).sum())(jnp.array([7.0, 7.0, 7.0]))
        assert_equal(gradient(lambda x: self.jm.kthvalue(x, 2).values), [0, 1, 0])
        assert_equal(gradient(lambda x: self.jm.median(x, where=[F, T, T])), [0, 1, 0])
        dropped = lambda x: self.jm.kthvalue(x, jnp.int32(9), mode="drop").values
        assert_equal(gradient(dropped), [0, 0, 0])
        several = jax.vmap(lambda x, k: self.jm.kthvalue(x, k).values, (None, 0))
        assert_equal(gradient(lambda x: several(x, jnp.array([3, 1, 3]))), [1, 0, 2])

    @parameterized.parameters([*mapped_subsets(3), (2, 1, 1)])
    def test_vmap(self, *in_axes):
        shape = (20, 2, 6)
        assert_vmap_matches(
            lambda x, k, where: (
                self.jm.kthvalue(x, k, where=where, mode="drop"),
                self.jm.topk_mask(x, k, where=where),
                self.jm.topk(x, 2, 0),
            ),
            lambda x, k, where: (
                reference.kthvalue(x, k, where=where),
                reference.topk_mask(x, k, where=where),
                reference.topk(x, 2, 0),
            ),
            in_axes,
            normal(self.rng, shape),
            self.rng.integers(1, 5, shape[:2]),
            random_mask(self.rng, shape, 0.8),
        )


class Arguments(Case):
    def test_unused_indices_are_not_computed(self):
        def results(function):
            text = jax.jit(function).lower(jnp.ones(99)).as_text()
            [call] = [line for line in text.splitlines() if "@jaxmask_select" in line]
            return call.rpartition("->")[2]

        self.assertIn("xi32", results(lambda x: jaxmask.kthvalue(x, 3)))
        self.assertNotIn("xi32", results(lambda x: jaxmask.kthvalue(x, 3).values))

    def test_mapped_ranks_share_one_row(self):
        mapped = jax.vmap(jaxmask.kthvalue, (None, 0))
        self.assertIn(
            "i32[5,1] = jaxmask_select", str(jax.make_jaxpr(mapped)(jnp.ones(9), jnp.arange(5)))
        )

    def test_mistakes(self):
        jm, x = jaxmask, np.ones((2, 3), np.float32)
        for error, message, call in [
            (ValueError, "length, 3; got k=4", lambda: jm.kthvalue(x, 4, mode="drop")),
            (ValueError, "length, 3; got k=0", lambda: jm.kthvalue(x, 0)),
            (ValueError, "length, 0; got k=1", lambda: jm.kthvalue(x[:, :0], 1)),
            (ValueError, "length, 2; got k=3", lambda: jm.topk(x, 3, 0)),
            (ValueError, "not be negative; got k=-1", lambda: jm.topk_mask(x, -1)),
            (TypeError, "k must be integers; got float", lambda: jm.kthvalue(x, 1.0)),
            (TypeError, "k must be a Python int", lambda: jax.jit(jm.topk)(x, 1)),
            (ValueError, r"k has shape \(3,\).*\(2,\)", lambda: jm.kthvalue(x, [1, 1, 1])),
            (ValueError, r"where has shape \(2,\)", lambda: jm.median(x, where=[T, F])),
            (ValueError, "axis 2 is out of range", lambda: jm.median(x, 2)),
            (ValueError, "names an axis twice", lambda: jm.median(x, (1, -1))),
            (TypeError, "complex64 has no order", lambda: jm.median(x * np.complex64(1))),
            (ValueError, "method must be one of", lambda: jm.median(x, method="mean")),
            (ValueError, "no index", lambda: jm.median(x, method="linear", return_index=True)),
            (ValueError, "a row has no elements", lambda: jm.median(np.zeros(0, np.int32))),
        ]:
            with self.subTest(message), self.assertRaisesRegex(error, message):
                call()
