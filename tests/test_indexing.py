"""index_put and at, against NumPy's own indexing."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized
from jax.test_util import check_grads

import jaxmask as jm
from tests.backends import BackendCase, Case, on_each_kind_of_backend
from tests.indices import draw_index, draw_values_shape, with_traced_arrays
from tests.util import (
    assert_equal,
    assert_fails,
    assert_same,
    assert_vmap_matches,
    mapped_subsets,
    normal,
    random_bits,
    random_mask,
)

T, F = True, False
UFUNCS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}


def assigned(x, index, values, method="set"):
    out = np.array(x)
    if method == "set":
        out[index] = values
    else:
        UFUNCS[method].at(out, index, np.broadcast_to(values, out[index].shape))
    return out


@on_each_kind_of_backend
class Indexing(BackendCase):
    def setUp(self):
        super().setUp()
        self.options = {"implementation": self.implementation}

    @parameterized.parameters(range(8))
    def test_random_expressions(self, seed):
        rng = np.random.default_rng([seed, self.rng.integers(2**30)])
        for _ in range(12):
            shape, index = draw_index(rng)
            x = np.asarray(rng.integers(-99, 99, shape, np.int32))
            selected = np.asarray(x[index])
            values = np.asarray(
                rng.integers(-9, 9, draw_values_shape(rng, selected.shape), np.int32)
            )
            method = str(rng.choice(["set"] * 4 + list(UFUNCS)))

            def run(index, size, x=x, values=values, method=method):
                indexed = jm.at(x)[index]
                return indexed.get(size=size, **self.options), getattr(indexed, method)(
                    values, **self.options
                )

            with self.subTest(shape=shape, index=index, values=values.shape, method=method):
                for got, written in (run(index, None), with_traced_arrays(run, index)):
                    assert_same(got, selected)
                    assert_same(written, assigned(x, index, values, method))

    @parameterized.product(
        case=[
            # Coordinates for the slice; its window first; narrowed rows; and a window of the rows
            # that are found.
            ((900, 50), lambda i: (i[:3], slice(7, 12, 2))),
            ((900, 50, 3), lambda i: (i, slice(7, 9))),
            ((900, 4, 50), lambda i: (i, slice(None), slice(7, 30))),
            ((9, 50), lambda i: (i % 9, slice(3, 40))),
            ((900, 50), lambda i: (i, slice(1, None))),
            ((900, 50), lambda i: (i, slice(None, 4, -1))),
            ((6, 900, 2, 30), lambda i: (slice(1, 5), i[:, None], i[:3] % 2, slice(None, -2))),
            ((40, 9), lambda i: (slice(5, 35, 2), i % 9)),
            ((9, 5, 9, 20), lambda i: (i % 9, slice(1, 4), i[::-1] % 9, slice(2, 19))),
            ((900, 3, 900, 9), lambda i: (i, slice(None), i, None, slice(1, None))),
        ],
        method=["set", "add"],
    )
    def test_slices_beside_arrays(self, case, method):
        shape, make = case
        index = make(np.append(self.rng.integers(900, size=38), [5, 5]))
        x = self.rng.integers(-9, 9, shape, np.int8).astype(np.float32)
        values = np.float32(self.rng.integers(-9, 9, x[index].shape))
        write = lambda x, values: getattr(jm.at(x)[index], method)(values, **self.options)
        out, pull_back = jax.vjp(write, x, values)
        assert_same(jm.at(x)[index].get(**self.options), x[index])
        assert_same(out, assigned(x, index, values, method))
        [read_bar] = jax.vjp(lambda x: jm.at(x)[index].get(**self.options), x)[1](values)
        assert_equal(read_bar, assigned(np.zeros_like(x), index, values, "add"))

        numbers = np.arange(values.size).reshape(values.shape)
        is_kept = assigned(np.zeros(shape, np.int32), index, numbers)[index] == numbers
        x_bar, values_bar = pull_back(jnp.asarray(x))
        assert_equal(x_bar, assigned(x, index, 0) if method == "set" else x)
        assert_equal(values_bar, x[index] * is_kept if method == "set" else x[index])

    @parameterized.parameters("multiply", "divide", "min", "max")
    def test_gradient_of_part_of_rows(self, method):
        self.enable_x64_for("float64")
        x, values = (self.rng.uniform(1, 2, shape) for shape in [(30, 7), (4, 3)])
        index = np.s_[np.array([3, 8, 3, -1]), 2:5]
        write = lambda x, values: getattr(jm.at(x)[index], method)(values, **self.options)
        expected = x.copy()
        (UFUNCS | {"divide": np.divide})[method].at(expected, index, values)
        np.testing.assert_allclose(write(x, values), expected)
        check_grads(jax.jit(write), (x, values), 2, eps=1e-6)

    @parameterized.parameters(False, True)
    def test_part_of_some_rows_is_written_in_place(self, accumulate):
        x, values = jnp.zeros((4096, 64)), jnp.ones((3, 63))
        put = lambda x, i, **options: self.jm.index_put(
            x, (i, slice(1, None)), values, accumulate=accumulate, **options
        )
        bad = jnp.array([2, 4096, -1])
        assert_fails("1 of the indices", jax.jit(put), x, bad)
        assert_equal(put(x, bad, mode="drop"), assigned(x, ([2, -1], slice(1, None)), 1))
        got = jm.at(x + 1)[bad, 1:].get(mode="drop", fill_value=7, **self.options)
        assert_equal(got, np.broadcast_to([[1], [7], [1]], values.shape))
        memory = jax.jit(put, donate_argnums=0).lower(x, bad).compile().memory_analysis()
        self.assertLess(memory.temp_size_in_bytes, x.size // 8)

    @parameterized.parameters(
        ("int8", (3, 50), 1, 64),
        ("int8", (3, 50), 4, 1031),
        ("bfloat16", (1, 30, 40), 1, 40_003),
        ("float32", (2, 7, 8, 9), 2, 2100),
        ("float32", (1, 1100, 1000), 1, 2500),  # far enough to be prefetched
    )
    def test_many_single_words_are_read(self, dtype, shape, width, count):
        x = random_bits(self.rng, (*shape, width), dtype)
        index = [self.rng.integers(-n, n, count) for n in shape[1:]]
        expected = x[:, *index]
        for bad in (count // 2, count - 1):
            index[-1][bad], expected[:, bad] = shape[-1], 0
        at = jm.at(x)[:, *map(jnp.asarray, index)]
        assert_same(at.get(mode="drop", **self.options), expected)

    def test_broadcast_values(self):
        put = jax.jit(self.jm.index_put)
        assert_equal(
            put(jnp.zeros((3, 2)), np.array([T, F, T]), np.array([1, 2])), [[1, 2], [0, 0], [1, 2]]
        )

    def test_last_duplicate_wins_and_accumulate_adds_all(self):
        put = functools.partial(
            self.jm.index_put, jnp.zeros(2), jnp.array([0, 0]), jnp.array([1.0, 2])
        )
        assert_equal(put(), [2, 0])
        assert_equal(put(accumulate=True), [3, 0])

    def test_divide(self):
        x = jnp.array([-7, 7, 9])
        for index in (slice(2), jnp.array([0, 1]), jnp.array([T, T, F])):
            for values in (2, jnp.array([2, 2])):
                assert_equal(jm.at(x)[index].divide(values, **self.options), [-3, 3, 9])
                assert_equal(
                    jm.at(x.astype(float))[index].divide(values, **self.options), [-3.5, 3.5, 9]
                )

    @parameterized.parameters(2, 4, 0)
    def test_count_must_match_both_ways(self, count):
        x, mask, values = jnp.zeros((5, 2)), jnp.array([T, F, T, T, F]), jnp.ones((count, 2))
        message = f'the mask has 3 trues, but values has {count} entries.*mode="drop"'
        with self.assertRaisesRegex(ValueError, message):
            self.jm.index_put(x, mask, values)
        add = functools.partial(self.jm.index_put, accumulate=True)
        assert_fails(message, jax.jit(add), x, mask, values)
        assert_fails(message, jax.jit(jax.grad(lambda *a: add(*a).sum())), x, mask, values)
        assert_equal(add(x, mask, values, mode="drop").sum(), 2 * min(count, 3))

    def test_index_out_of_range(self):
        x, bad = jnp.arange(6.0).reshape(2, 3), jnp.array([1, 3])
        message = r"1 of the indices are out of range.*\[-3, 3\) for axis 1"
        with self.assertRaisesRegex(IndexError, message):
            self.jm.index_put(x, (slice(None), bad), 0)
        get = lambda x, **options: jm.at(x)[:, bad].get(**self.options, **options)
        assert_fails(message, jax.jit(get), x)
        assert_fails(message, jax.jit(jax.grad(lambda x: get(x).sum())), x)
        assert_equal(get(x, mode="drop", fill_value=-1), [[1, -1], [4, -1]])
        assert_equal(self.jm.index_put(x, (5, x[0] > 0), 9, mode="drop"), x)
        assert_fails("out of range", jax.jit(lambda i: self.jm.index_put(x, (i, x[0] > 0), 9)), 5)

    def test_size_too_small(self):
        get = lambda mask: jm.at(jnp.ones((3, 2)))[mask].get(size=2, **self.options)
        assert_fails("selects 3 entries, but size is 2", jax.jit(get), np.ones(3, bool))

    def unpad_and_pad(self, h, mask):
        rows = jm.at(h)[mask].get(size=6, **self.options)
        return jm.at(jnp.zeros_like(h))[mask].set(rows * rows, mode="drop", **self.options)

    @parameterized.parameters(mapped_subsets(2))
    def test_vmap(self, *in_axes):
        h, mask = normal(self.rng, (3, 2, 3, 4)), random_mask(self.rng, (3, 2, 3))
        expected = lambda h, mask: np.where(mask[..., None], h * h, 0)
        assert_vmap_matches(jax.jit(self.unpad_and_pad), expected, in_axes, h, mask)

    @parameterized.parameters("set", "add", "multiply", "divide", "max")
    def test_second_order(self, method):
        @jax.jit
        def run(x, rows, mask, indices):
            update = lambda index, values: getattr(jm.at(x)[index], method)(values, **self.options)
            return (
                update(mask, rows),
                update((slice(None), mask), rows.T),
                update(mask, rows[0]),
                update((indices, slice(1, None)), rows[:, 1:]),
                jm.at(x)[::2, indices].get(**self.options) ** 2,
            )

        with jax.enable_x64():
            function = lambda x, rows: run(x, rows, np.array([T, F, T]), np.array([2, 2]))
            operands = 1 + self.rng.random((3, 3)), 1 + self.rng.random((2, 3))
            check_grads(function, operands, order=1 + (method == "set"), eps=1e-6)

    def add_by_mask(self, x, mask, values, mode="drop"):
        return self.jm.index_put(x, mask, values, accumulate=True, mode=mode)

    @parameterized.product(
        shapes=[((2000,), ()), ((50,), (64,)), ((5, 7, 9), (2, 3)), ((40,), ())],
        dtype=["float32", "bfloat16", "uint8", "bool", "float8_e4m3fnuz"],
    )
    def test_sparse_masked_add(self, shapes, dtype):
        lengths, rest = shapes
        x = self.rng.choice([-0.0, 1, 2], lengths + rest).astype(jnp.dtype(dtype))
        mask = self.rng.permutation(np.prod(lengths)).reshape(lengths) < 7
        for size in (0, 4, 7, 11):
            values = self.rng.integers(3, size=(size, *rest)).astype(x.dtype)
            reached = mask & (np.cumsum(mask).reshape(lengths) <= size)
            expected = x.copy()
            expected[reached] += values[:7]
            assert_same(self.add_by_mask(x, mask, values), expected)
            fused = jax.jit(lambda x, *rest: self.add_by_mask(x[::-1], *rest))
            assert_same(fused(x[::-1], mask, values), expected)

    @parameterized.parameters(mapped_subsets(3))
    def test_sparse_masked_add_under_vmap(self, *in_axes):
        x, values = normal(self.rng, (3, 20, 15, 4)), normal(self.rng, (3, 5, 4))
        mask = np.stack([self.rng.permutation(300).reshape(20, 15) < 5 for _ in x])
        run = jax.jit(functools.partial(self.add_by_mask, mode="raise"))
        expected = functools.partial(assigned, method="add")
        assert_vmap_matches(run, expected, in_axes, x, mask, values)

        mask = mask if in_axes[1] is not None else mask[0]
        mapped = lambda x, values: jax.vmap(run, in_axes)(x, mask, values) ** 2
        with jax.enable_x64():
            pairs = zip((x, values), in_axes[::2], strict=True)
            operands = [np.float64(a if axis is not None else a[0]) for a, axis in pairs]
            check_grads(jax.jit(mapped), operands, order=2, eps=1e-5)

    @parameterized.product(size=[0, 4], argument=[0, 2])
    def test_sparse_masked_add_is_checked(self, size, argument):
        operands = jnp.zeros((50, 64)), np.arange(50) < 3, jnp.ones((size, 64))
        run = functools.partial(self.add_by_mask, mode="raise")
        assert_fails("the mask has 3 trues", jax.jit(run), *operands)
        if operands[argument].size > 0:
            gradient = jax.grad(lambda *a: run(*a).sum(), argument)
            assert_fails("the mask has 3 trues", jax.jit(gradient), *operands)

    def test_what_is_not_written_cannot_spoil_the_gradient(self):
        x, mask = jnp.array([1.0, jnp.inf, 4.0]), jnp.array([T, F, T])
        divide = lambda v: jm.at(x)[mask].divide(v, mode="drop", **self.options)[::2].sum()
        assert_equal(jax.grad(divide)(jnp.array([1.0, 2.0, 0.0])), [-1, -1, 0])
        assert_equal(jax.grad(divide)(1.0), -5)


class Errors(Case):
    @parameterized.parameters(
        (IndexError, "too many indices.* 2-dimensional, but 3", (0, 0, 0), 1),
        (IndexError, r"mask has shape \(2,\).* \(3,\)", (..., np.ones(2, bool)), 1),
        (IndexError, "single ellipsis", (..., ...), 1),
        (IndexError, "index 2 is out of bounds for axis 0 with size 2", 2, 1),
        (IndexError, "out of bounds", 2**40, 1),
        (IndexError, r"broadcast together with shapes \(2,\) \(3,\)", ([0, 1], [0, 1, 2]), 1),
        (ValueError, r"shape \(2,\) could not .* \(1, 3\)", np.array([T, F]), np.ones(2)),
        (ValueError, r"shape \(2, 3\) could not .* \(3,\)", 0, np.ones((2, 3))),
        (ValueError, "step cannot be zero", slice(None, None, 0), 1),
        (ValueError, "does not fit in float32", 0, 1e39),
        (TypeError, "must be integers", np.zeros(1), 1),
        (TypeError, "list of arrays", [np.zeros(1, int), np.zeros(1, int)], 1),
    )
    def test_index_put(self, error, message, index, values):
        with self.assertRaisesRegex(error, message):
            jm.index_put(jnp.zeros((2, 3)), index, values)

    def test_traced_mask_beside_an_array(self):
        with self.assertRaisesRegex(TypeError, "traced mask cannot stand beside"):
            jax.jit(lambda x: jm.at(x)[x[0] > 0, np.array([0])].set(1))(jnp.ones((2, 2)))

    def test_size(self):
        with self.assertRaisesRegex(TypeError, "Pass size="):
            jax.jit(lambda x: jm.at(x)[x > 0].get())(jnp.ones(2))
        with self.assertRaisesRegex(ValueError, "this index has none"):
            jm.at(jnp.ones(2))[0].get(size=1)

    def test_fractions_are_not_added_to_integers(self):
        with self.assertRaisesRegex(TypeError, "cannot hold"):
            jm.at(jnp.ones(2, int))[:].add(jnp.full(2, 0.5))

    def test_host_values_are_converted_before_jax_cuts_them(self):
        assert_equal(jm.index_put(jnp.zeros(2), [0, 1], [3_000_000_000, 1]), [3e9, 1])
        assert_equal(jm.index_put(jnp.zeros(1, int), ..., np.array([16777217.0])), [16777217])
        assert_equal(jm.scatter(jnp.zeros(1), [0], np.array([2**33])), [2.0**33])
        with self.assertRaisesRegex(ValueError, "300 does not fit in int8"):
            jm.index_put(jnp.zeros(2, jnp.int8), ..., [300, 1])
        mixed = jax.jit(lambda i: jm.scatter(jnp.zeros(3), [i, np.int64(2**32)], 1))
        assert_fails("1 of the indices", mixed, 2)

    def test_slices_do_not_count_as_bad_indices(self):
        for part in (slice(1, 3), slice(0)):
            with self.assertRaisesRegex(IndexError, r": 1 of the indices .* for axis 0; "):
                jm.at(jnp.zeros((30, 30, 30)))[jnp.array([7, 40]), :, part].set(1)

    def test_a_bad_index_counts_once_however_it_broadcasts(self):
        rows, columns = jnp.arange(50)[:, None], jnp.array([0, 7, -8, 9])
        with self.assertRaisesRegex(IndexError, ": 13 of the indices"):
            jm.at(jnp.zeros((40, 7)))[rows, columns].get()

    def test_an_integer_array_is_never_a_mask(self):
        assert_equal(jm.index_put(jnp.zeros(3), jnp.array([1, 0, 1], jnp.uint8), 5), [5, 5, 0])
