"""take_labels and the sparse loss."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl.testing import parameterized
from jax.test_util import check_grads

import jaxmask as jm
from tests.backends import BackendCase, Case, on_each_kind_of_backend, on_every_backend
from tests.reference.labels import loss_and_gradient
from tests.util import (
    assert_close,
    assert_equal,
    assert_fails,
    assert_same,
    assert_vmap_matches,
    mapped_subsets,
    normal,
    random_bits,
)


@on_every_backend
class Kernels(BackendCase):
    def run_both(self, logits, labels, weights, **options):
        loss = functools.partial(self.jm.sparse_softmax_cross_entropy, labels=labels, **options)
        out, pull_back = jax.vjp(loss, logits)
        return out, pull_back(weights)[0]

    @parameterized.parameters(
        *((n, "float32") for n in (1, 3, 16, 17, 32, 33, 200, 201, 9000)),
        *((n, dtype) for n in (11, 300) for dtype in ("float64", "bfloat16", "float8_e4m3fn")),
        (40, "float16"),
    )
    def test_against_numpy(self, classes, dtype):
        self.enable_x64_for(dtype)
        scales = np.array([1, 1, 8, 40, 0.01]).reshape(5, 1)
        logits = (scales * normal(self.rng, (4, 5, classes), "float64")).astype(jnp.dtype(dtype))
        labels, weights = self.rng.integers(-1, classes, (4, 5)), normal(self.rng, (4, 5), dtype)
        loss, gradient = jax.jit(self.run_both, static_argnames="ignore_index")(
            logits, labels, weights, ignore_index=-1
        )
        expected, slope = loss_and_gradient(logits, labels)
        assert_close(loss, expected.astype(logits.dtype))
        assert_close(gradient, (slope * weights.astype(float)[..., None]).astype(logits.dtype))

    @parameterized.parameters("float32", "bfloat16")
    def test_row_that_threads_share(self, dtype):
        logits, labels = normal(self.rng, (2, 270_001), dtype), np.array([270_000, -1])
        logits[0, :100_000] = -np.inf
        loss, gradient = self.run_both(logits, labels, jnp.ones(2, dtype), ignore_index=-1)
        expected, slope = loss_and_gradient(logits, labels)
        assert_close(loss, expected.astype(logits.dtype))
        np.testing.assert_allclose(
            gradient.astype(float), slope, rtol=1e-4 if dtype == "float32" else 2**-7
        )

    @parameterized.parameters(0, 40)
    def test_infinities(self, padding):
        inf, nan = np.inf, np.nan
        logits = jnp.array(
            [[-inf, -inf], [nan, inf], [-inf, 3], [-inf, 3], [-inf, -inf], [0, nan], [0, inf]]
        )
        logits = jnp.pad(logits, ((0, 0), (0, padding)), constant_values=-inf)
        labels, weights = np.array([-100, -100, 1, 0, 0, 0, 0]), jnp.ones(7).at[0].set(nan)
        loss, gradient = self.run_both(logits, labels, weights, ignore_index=-100)
        assert_equal(loss, [0, 0, 0, inf, nan, nan, nan])
        assert_same(gradient[:2], np.zeros((2, 2 + padding), np.float32))
        assert_equal(gradient[2:, :2], [[0, 0], [-1, 1], *[[nan, nan]] * 3])

    def test_large_logits_lose_nothing(self):
        loss = self.jm.sparse_softmax_cross_entropy(jnp.full(2, 1e30), 0)
        assert_close(loss, np.float32(np.log(2)))


@on_each_kind_of_backend
class Rules(BackendCase):
    def both(self, **options):
        functions = self.jm.take_labels, self.jm.sparse_softmax_cross_entropy
        return [functools.partial(function, **options) for function in functions]

    def test_agrees_with_optax(self):
        logits, labels = normal(self.rng, (4, 3, 50)), self.rng.integers(50, size=(4, 3))
        with jax.numpy_rank_promotion("allow"):
            expected = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        assert_close(self.jm.sparse_softmax_cross_entropy(logits, labels), expected)

    @parameterized.parameters("bool", "int8", "float16", "complex64")
    def test_take_labels_keeps_bits(self, dtype):
        scores, labels = (
            random_bits(self.rng, (6, 5), dtype),
            np.array([0, 4, 2, 2, 1, 3], np.uint8),
        )
        expected = np.where(labels == 2, np.zeros((), dtype), scores[np.arange(6), labels])
        assert_same(self.jm.take_labels(scores, labels, ignore_index=2), expected)

    def test_second_order(self):
        with jax.enable_x64():
            for function in self.both(labels=np.array([2, -100, 0]), ignore_index=-100):
                check_grads(jax.jit(function), (self.rng.random((3, 4)),), order=2)

    def test_padding_label(self):
        scores, labels = jnp.ones((2, 200)), jnp.array([-100, 199])
        message = "label -100 is out of range for 200 classes"
        for function in self.both():
            with self.assertRaisesRegex(IndexError, message):
                function(scores, labels)
            total = lambda scores, function=function, **options: function(
                scores, labels, **options
            ).sum()
            assert_fails(message, jax.jit(jax.grad(total)), scores)
            for options in ({"ignore_index": -100}, {"mode": "drop"}):
                assert_equal(function(scores, labels, **options)[0], 0)
                assert_equal(jax.grad(total)(scores, **options)[0], np.zeros(200))

    @parameterized.parameters([*mapped_subsets(2), (2, 1)])
    def test_vmap(self, *in_axes):
        scores, labels = normal(self.rng, (3, 4, 5)), self.rng.integers(5, size=(3, 4))
        pick = lambda scores, labels: scores[np.arange(4), labels]
        assert_vmap_matches(self.jm.take_labels, pick, in_axes, scores, labels)
        loss = self.jm.sparse_softmax_cross_entropy
        gradient = jax.grad(lambda scores, labels: loss(scores, labels).sum())
        assert_vmap_matches(gradient, gradient, in_axes, scores, labels, compare=assert_close)

    def test_empty(self):
        for function in self.both(ignore_index=0):
            self.assertEqual(function(jnp.ones((0, 3)), jnp.zeros(0, int)).shape, (0,))
            assert_equal(function(jnp.ones((2, 0)), jnp.zeros(2, int)), [0, 0])


class Arguments(Case):
    def test_mistakes(self):
        with self.assertRaisesRegex(ValueError, r"labels of shape \(2, 3\) for \(2, 3\)"):
            jm.take_labels(jnp.ones((2, 3)), jnp.zeros((2, 3), int))
        with self.assertRaisesRegex(TypeError, "labels must be integers"):
            jm.take_labels(jnp.ones((2, 3)), jnp.zeros(2))
        with self.assertRaisesRegex(TypeError, "logits must be real floats"):
            jm.sparse_softmax_cross_entropy(jnp.ones((2, 3), int), jnp.zeros(2, int))

    def test_gradient_needs_no_other_array_of_its_size(self):
        logits = jax.ShapeDtypeStruct((64, 4096), jnp.bfloat16)
        total = lambda logits, labels: jm.sparse_softmax_cross_entropy(logits, labels).sum()
        compiled = jax.jit(jax.value_and_grad(total)).lower(logits, jnp.zeros(64, int)).compile()
        self.assertLess(compiled.memory_analysis().temp_size_in_bytes, logits.size // 8)
