"""The scatters' shapes, errors and edge cases."""

import functools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from absl.testing import parameterized

import jaxmask as jm
from tests.backends import BackendCase, Case, on_each_kind_of_backend
from tests.reference import scatter as reference
from tests.util import (
    INTEGERS,
    assert_close,
    assert_equal,
    assert_fails,
    assert_same,
    normal,
    random_mask,
)


@on_each_kind_of_backend
class Shapes(BackendCase):
    def draw_shape(self, rank):
        return tuple(self.rng.choice([0, 1, 2, 3, 4], rank, p=[0.04, 0.16, 0.3, 0.3, 0.2]).tolist())

    def broadcastable(self, shape):
        shape = [1 if self.rng.random() < 0.2 else n for n in shape]
        return tuple(shape[self.rng.integers(len(shape) + 1) if self.rng.random() < 0.3 else 0 :])

    def check(self, function, x, indices, updates, positions, **options):
        options["reduce"] = str(self.rng.choice(["set", "add", "max", "reverse_subtract"]))
        if self.rng.random() < 0.4:
            options["where"] = random_mask(self.rng, self.broadcastable(positions), 0.7)
        actual = getattr(self.jm, function)(x, indices, updates, mode="drop", **options)
        assert_same(actual, getattr(reference, function)(x, indices, updates, **options))

    def integers(self, shape, bound=100):
        return np.asarray(self.rng.integers(-bound, bound, shape, np.int32))

    @parameterized.parameters(1, 2, 3, 4)
    def test_scatter(self, rank):
        for index_rank in (0, 1, 1, 2, 3):
            shape, positions = self.draw_shape(rank), self.draw_shape(index_rank)
            axis = int(self.rng.integers(rank))
            updates = self.integers(
                self.broadcastable(shape[:axis] + positions + shape[axis + 1 :])
            )
            x, indices = self.integers(shape), self.integers(positions, 4)
            self.check("scatter", x, indices, updates, positions, axis=axis - rank)

    @parameterized.parameters(0, 1, 2, 3, 4)
    def test_scatter_nd(self, rank):
        for depth in range(rank + 1):
            shape, positions = self.draw_shape(rank), self.draw_shape(self.rng.integers(3))
            updates = self.integers(self.broadcastable(positions + shape[depth:]))
            x, indices = self.integers(shape), self.integers((*positions, depth), 3)
            self.check("scatter_nd", x, indices, updates, positions)

    @parameterized.parameters(1, 2, 3, 4)
    def test_scatter_along_axis(self, rank):
        for axis in [*range(rank), -1]:
            shape = self.draw_shape(rank)
            positions = [n - (n > 0 and self.rng.random() < 0.3) for n in shape]
            positions[axis] = int(self.rng.integers(6))
            updates = self.integers([n + self.rng.integers(2) for n in positions])
            x, indices = self.integers(shape), self.integers(positions, 4)
            self.check("scatter_along_axis", x, indices, updates, indices.shape, axis=axis)

    def test_no_axes_and_no_indices(self):
        assert_equal(self.jm.scatter(1.0, [0, -1], [2.0, 3.0], reduce="add"), 6)
        assert_equal(self.jm.scatter_along_axis(1.0, 0, 2.0, 0), 2)
        assert_equal(self.jm.scatter(jnp.ones(2), [], 5.0, reduce="mean"), [1, 1])
        with self.assertRaisesRegex(IndexError, r"1 of the indices .* \[-0, 0\)"):
            self.jm.scatter(jnp.zeros(0), jnp.array([0]), 1.0)

    @parameterized.parameters(INTEGERS)
    def test_index_dtype(self, dtype):
        self.enable_x64_for(dtype)
        indices = jnp.array([1, np.iinfo(dtype).max, 1], dtype)
        assert_equal(
            self.jm.scatter(jnp.zeros(3), indices, 1, reduce="add", mode="drop"), [0, 2, 0]
        )
        with self.assertRaisesRegex(IndexError, "1 of the indices"):
            self.jm.scatter(jnp.zeros(3), indices, 1)


@on_each_kind_of_backend
class EdgeCases(BackendCase):
    def at_zero(self, x, updates, reduce, dtype="float32", **options):
        x, updates = jnp.array([x], dtype), jnp.array(updates, dtype)
        out = self.jm.scatter(x, jnp.zeros(len(updates), int), updates, reduce=reduce, **options)
        return np.asarray(out)[0]

    def test_contention(self):
        self.assertEqual(self.at_zero(0, np.ones(100_000), "add"), 100_000)

    def test_narrow_floats_accumulate_in_float32(self):
        self.assertEqual(self.at_zero(0, np.ones(1000), "add", "bfloat16"), 1000)
        self.assertEqual(self.at_zero(0, np.ones(64), "add", "float8_e4m3fnuz"), 64)

    def test_order_matters(self):
        self.assertEqual(self.at_zero(1, [10, 100], "reverse_subtract"), 91)
        self.assertEqual(self.at_zero(0, [1, 2], "set"), 2)

    def test_identity(self):
        self.assertEqual(self.at_zero(0, [-5, -2], "max", include_self=False), -2)

    @parameterized.parameters(
        (1e30, [1e20, 1e20], "divide", 1e-10),
        (1e-30, [1e20, 1e20], "multiply", 1e10),
        (1e30, [1e30, 1e-30, 1e-30, 1e30], "reverse_divide", 1e30),
        (1e-30, [1e20, 1e20, 1e-20, 1e-20] * 40, "multiply", 1e-30),
        (1, [0, 5], "reverse_divide", np.inf),
    )
    def test_products_stay_in_range(self, x, updates, reduce, expected):
        np.testing.assert_allclose(self.at_zero(x, updates, reduce), expected, rtol=1e-4)

    def test_integer_division_never_traps(self):
        self.assertEqual(self.at_zero(7, [0], "divide", "int32"), -1)
        self.assertEqual(self.at_zero(-(2**31), [-1], "divide", "int32"), -(2**31))
        self.assertEqual(self.at_zero(-7, [2], "divide", "int32"), -3)

    def test_integer_mean_is_exact_and_floors(self):
        self.assertEqual(self.at_zero(2**31 - 1, [2**31 - 1] * 2, "mean", "int32"), 2**31 - 1)
        self.assertEqual(self.at_zero(-100, [-100, -101], "mean", "int8"), -101)

    def test_zero_dimensional_index(self):
        out = self.jm.scatter(jnp.zeros((3, 2)), 1, jnp.array([4.0, 5.0]), reduce="add")
        assert_equal(out, [[0, 0], [4, 5], [0, 0]])

    def test_each_coordinate_is_checked(self):
        scatter = functools.partial(self.jm.scatter_nd, jnp.zeros((2, 3)), np.array([[0, 3]]), 1.0)
        assert_equal(scatter(mode="drop"), np.zeros((2, 3)))
        with self.assertRaisesRegex(IndexError, r"\[-2, 2\) for axis 0 and \[-3, 3\) for axis 1"):
            scatter()

    def test_wide_index_is_not_cut(self):
        assert_equal(self.jm.scatter(jnp.zeros(3), np.array([2**32]), 1, mode="drop"), [0, 0, 0])
        with self.assertRaises(IndexError):
            self.jm.scatter(jnp.zeros(3), np.array([2**32]), 1)

    def test_where_skips_the_check(self):
        out = self.jm.scatter(jnp.zeros(2), jnp.array([9, 1]), 5, where=jnp.array([0, 1]))
        assert_equal(out, [0, 5])

    def test_bad_index_raises_under_every_transform(self):
        x, bad, updates = jnp.zeros(3), jnp.array([0, 3, -4]), jnp.ones(3)
        message = (
            r"scatter: 2 of the indices are out of range. They must be in \[-3, 3\) for axis 0"
        )
        add = functools.partial(self.jm.scatter, reduce="add")
        total = lambda *arguments: add(*arguments).sum()
        for function in (add, jax.grad(total), jax.grad(total, 2)):
            assert_fails(message, jax.jit(function), x, bad, updates)
        assert_fails(message, jax.vmap(add, (None, 0, None)), x, jnp.stack([0 * bad, bad]), updates)
        assert_equal(add(x, 0 * bad, updates), [3, 0, 0])

    @parameterized.parameters(("set", "float32"), ("add", "float32"), ("mean", "bfloat16"))
    def test_donated_scatter_makes_no_copy(self, reduce, dtype):
        if self.backend == "jnp" and dtype == "bfloat16":
            self.skipTest("XLA's own CPU scatter converts all of a bfloat16 array")
        x = jax.ShapeDtypeStruct((4, 4096, 64), dtype)
        scatter = lambda x, i: self.jm.scatter(x, i, 1, axis=1, reduce=reduce)
        carry = lambda x, i: jax.lax.scan(lambda x, i: (scatter(x, i), None), x, i)[0]
        for function in (scatter, carry) if self.backend != "jnp" else ():
            compiled = (
                jax.jit(function, donate_argnums=0).lower(x, jnp.zeros((2, 5), int)).compile()
            )
            self.assertLess(compiled.memory_analysis().temp_size_in_bytes, x.size // 8)
        rows = jax.jit(lambda x, i: self.jm.scatter(x, i, 1, reduce=reduce), donate_argnums=0)
        x = jax.ShapeDtypeStruct((4096, 64), dtype)
        memory = rows.lower(x, jnp.zeros(5, int)).compile().memory_analysis()
        self.assertLess(memory.temp_size_in_bytes, x.size // 8)
        self.assertEqual(memory.alias_size_in_bytes, x.size * x.dtype.itemsize)


class Arguments(Case):
    @parameterized.parameters(
        (TypeError, "indices must be integers", lambda x: jm.scatter(x, [0.0], 1)),
        (TypeError, "indices must be integers", lambda x: jm.scatter(x, [True], 1)),
        (ValueError, "reduce must be one of", lambda x: jm.scatter(x, [0], 1, reduce="sum")),
        (ValueError, "include_self=False", lambda x: jm.scatter(x, [0], 1, include_self=False)),
        (ValueError, "axis 2 is out of range", lambda x: jm.scatter(x, [0], 1, axis=2)),
        (ValueError, r"\(2,\), .* to \(1, 3\)", lambda x: jm.scatter(x, [0], [1, 2])),
        (ValueError, "where has shape", lambda x: jm.scatter(x, [0], 1, where=[1, 1])),
        (ValueError, "1.5 does not fit", lambda x: jm.scatter(x, [0], 1.5)),
        (TypeError, "cannot hold", lambda x: jm.scatter(x, [0], jnp.ones(3))),
        (TypeError, "not defined on bool", lambda x: jm.scatter(x > 0, [0], True, reduce="mean")),
        (ValueError, "an empty list", lambda x: jm.scatter_nd(x, [], 1)),
        (ValueError, "at most 2", lambda x: jm.scatter_nd(x, [[0, 0, 0]], 1)),
        (ValueError, "x's rank", lambda x: jm.scatter_along_axis(x, [0], 1, 0)),
        (ValueError, "no longer than x", lambda x: jm.scatter_along_axis(x, [[0] * 4], 1, 0)),
    )
    def test_mistake(self, error, message, call):
        with self.assertRaisesRegex(error, message):
            call(jnp.zeros((2, 3), jnp.int32))

    def test_count_invalid_indices(self):
        assert_equal(jm.count_invalid_indices([[0, 3], [-3, 9]], (2, 4)), 2)
        assert_equal(jm.count_invalid_indices([[0, 3], [-3, 9]], (2, 4), axis=-1), 1)
        assert_equal(jm.count_invalid_indices(np.array(2**32), (3,), axis=0), 1)
        assert_equal(jm.count_invalid_indices(jnp.array([-128, 127], "int8"), (200,), axis=0), 0)
        count = jax.vmap(lambda i: jm.count_invalid_indices(i, (2,), axis=0))
        assert_equal(count(jnp.array([[0, 1], [2, 3]])), [0, 2])

    @parameterized.product(
        shape=[(1,), (70_001,), (9, 70), (3, 4, 5, 9), (40, 0)], depth=[None, 0, 1, 3, 16, 17]
    )
    def test_count_of_many_invalid_indices(self, shape, depth):
        lengths = self.rng.integers(0, 9, 17)
        limits, axis = (lengths[2], 2) if depth is None else (lengths[:depth], None)
        indices = self.rng.integers(-9, 9, (2, *shape, *limits.shape), np.int32)
        expected = [np.sum((own < -limits) | (own >= limits)) for own in indices]
        count = lambda i: jm.count_invalid_indices(i, lengths.tolist(), axis=axis)
        assert_equal(count(indices[0]), expected[0])
        assert_equal(jax.vmap(count)(indices), expected)

    def test_check_is_left_out_where_it_is_proven(self):
        for indices in (np.array([1, -300]), jnp.array([1, 255], "uint8")):
            self.assertNotIn(
                "guard",
                str(jax.make_jaxpr(lambda x, i=indices: jm.scatter(x, i, 1))(jnp.zeros(300))),
            )

    def test_sub_byte_dtype(self):
        out = jm.scatter(
            jnp.zeros(3, jnp.int4), jnp.array([0, 0, 2]), jnp.array([1, 2, -3], jnp.int4)
        )
        assert_equal(out.astype(int), [2, 0, -3])

    def test_updates_are_converted(self):
        updates = normal(self.rng, 2)
        out = jm.scatter(jnp.zeros(2, jnp.bfloat16), np.arange(2), updates)
        assert_close(out, updates.astype(jnp.bfloat16))


_DIGEST = """
import os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import hashlib, jax, numpy as np, jaxmask as jm
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", int(sys.argv[1]))  # the pool has a thread for each
rng, digest = np.random.default_rng(0), hashlib.sha256()
for shape, count in [((99,), 2**19), ((2**18,), 2**19), ((3000, 64), 20_000), ((9, 9000), 99)]:
    indices, updates = rng.integers(shape[0], size=count), rng.random((count, *shape[1:]), "f")
    for reduce in ("add", "mean", "reverse_subtract"):
        digest.update(np.asarray(jm.scatter(np.ones(shape, "f"), indices, updates, reduce=reduce)))
print(digest.hexdigest())
"""


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_same_bits_for_any_number_of_threads():
    run = lambda threads: subprocess.check_output([sys.executable, "-c", _DIGEST, threads])
    assert run("1") == run("2") == run("7")
