"""The scatter kernels in every regime, against a loop that applies the updates one by one."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized

from tests.backends import BackendCase, on_every_backend
from tests.reference import scatter as reference
from tests.reference.scatter import REDUCTIONS, WITH_IDENTITY
from tests.util import DTYPES, assert_close, assert_equal, assert_same, is_nan, normal, random_bits

FORMS = [(reduce, True) for reduce in REDUCTIONS] + [(reduce, False) for reduce in WITH_IDENTITY]


def forms_of(dtype):
    kind = jnp.dtype(dtype).kind
    if kind == "b":
        return [form for form in FORMS if form[0] in ("set", "add", "multiply", "max", "min")]
    return [form for form in FORMS if kind != "c" or form[0] not in ("max", "min")]


def operand(rng, shape, dtype):
    """Integers that overflow or are small, and floats whose products stay in range."""
    dtype = jnp.dtype(dtype)
    if dtype.kind in "biu":
        small = rng.integers(-2, 5, shape).astype(dtype)
        return np.where(rng.random(shape) < 0.5, random_bits(rng, shape, dtype), small)
    turn = np.exp(6j * rng.random(shape)) if dtype.kind == "c" else rng.choice([-1, 1], shape)
    return np.asarray(turn * np.exp(0.1 * rng.standard_normal(shape))).astype(dtype)


@on_every_backend
class Kernels(BackendCase):
    def check(self, x, indices, updates, forms, function="scatter", steps=32, **options):
        ours = functools.partial(getattr(self.jm, function), mode="drop", **options)
        run = jax.jit(lambda *a: [ours(*a, reduce=r, include_self=s) for r, s in forms])
        for (reduce, include_self), actual in zip(forms, run(x, indices, updates), strict=True):
            expected = getattr(reference, function)(
                x, indices, updates, reduce=reduce, include_self=include_self, **options
            )
            try:
                assert_close(actual, expected, steps)
            except AssertionError as error:
                raise AssertionError(f"{reduce}, include_self={include_self}: {error}") from None

    def indices(self, shape, length):
        return self.rng.integers(-length - 2, length + 2, shape, np.int32)

    @parameterized.parameters(DTYPES)
    def test_dtype(self, dtype):
        self.enable_x64_for(dtype)
        for shape in [(9,), (7, 24)][self.backend == "jnp" :]:
            x, updates = operand(self.rng, shape, dtype), operand(self.rng, (40, *shape[1:]), dtype)
            self.check(x, self.indices(40, len(x)), updates, forms_of(dtype))

    @parameterized.parameters("bfloat16", "float32", "int8")
    def test_few_updates_of_a_large_array(self, dtype):
        x, updates = operand(self.rng, (2, 3000, 3), dtype), operand(self.rng, (2, 30, 3), dtype)
        forms = [("set", True), ("add", True), ("mean", True), ("mean", False), ("max", False)]
        self.check(x, self.indices(30, 6) * 499, updates, forms, axis=1)

    @parameterized.parameters("float32", "int16")
    def test_long_runs(self, dtype):
        """Several levels of the CUDA tree, with runs that start anywhere in a span."""
        indices = self.rng.choice(4, 1500, p=[0.02, 0.8, 0.18, 0]).astype(np.int32)
        x, updates = operand(self.rng, 4, dtype), operand(self.rng, 1500, dtype)
        self.check(x, indices, updates, FORMS[:10], steps=1000)

    @parameterized.parameters(
        ((50,), 100_000, "float32"),  # chunks with targets of their own
        ((30, 8), 30_000, "bfloat16"),
        ((200_000,), 100_000, "int32"),  # threads that own slots
        ((9000, 20), 16_000, "float16"),
        ((5000, 130), 9000, "float32"),  # sorted rows
        ((9000, 130), 2000, "bfloat16"),
        ((5, 30_000), 12, "float32"),  # threads that own columns
    )
    def test_threaded(self, shape, count, dtype):
        """Whole numbers, so that every grouping is exact."""
        if self.backend == "emulated":
            count, shape = count // 6, (*shape[:1], *(min(n, 3000) for n in shape[1:]))
        x, updates = (
            self.rng.integers(-3, 4, s).astype(jnp.dtype(dtype))
            for s in (shape, (count, *shape[1:]))
        )
        indices = (shape[0] * self.rng.random(count) ** 3).astype(np.int32)
        total, greatest, last = x.astype(np.float64), x.astype(np.float64), x.copy()
        np.add.at(total, indices, updates.astype(np.float64))
        np.maximum.at(greatest, indices, updates.astype(np.float64))
        last[indices] = updates
        counts = 1 + np.bincount(indices, minlength=len(x)).reshape(-1, *(1,) * (x.ndim - 1))
        mean = total // counts if dtype == "int32" else np.float32(total) / np.float32(counts)
        assert_close(self.jm.scatter(x, indices, updates, reduce="mean"), mean.astype(x.dtype))
        alone = self.jm.scatter(
            np.zeros_like(x), indices, updates, reduce="add", include_self=False
        )
        assert_equal(alone, (total - x.astype(np.float64)).astype(x.dtype))
        for reduce, expected in [("add", total), ("max", greatest), ("set", last)]:
            actual = self.jm.scatter(x, jnp.asarray(indices), updates, reduce=reduce)
            assert_equal(actual, expected.astype(x.dtype))

    @parameterized.product(depth=[1, 2, 3], index=["int32", "int64"])
    def test_coordinates(self, depth, index):
        self.enable_x64_for(index)
        x, indices = normal(self.rng, (4, 5, 3)), self.indices((700, depth), 3).astype(index)
        indices[::50] = np.iinfo(index).min
        indices[1::50] = np.iinfo(index).max
        updates = normal(self.rng, (700, *x.shape[depth:]))
        self.check(x, indices, updates, FORMS[:2], "scatter_nd")
        lengths = np.array(x.shape[:depth])
        bad = np.count_nonzero((indices < -lengths) | (indices >= lengths))
        with self.assertRaisesRegex(IndexError, f"scatter_nd: {bad} of the indices"):
            self.jm.scatter_nd(x, indices, updates)

    @parameterized.parameters(((6, 37), 0), ((3, 6, 5), 1), ((300, 4), 1), ((3, 2000), 0))
    def test_own_index_for_each_column(self, shape, axis):
        indices = self.indices((*shape[:axis], 5, *shape[axis + 1 :]), shape[axis])
        x, updates = (
            operand(self.rng, shape, "float32"),
            operand(self.rng, indices.shape, "float32"),
        )
        forms = [("set", True), ("multiply", True), ("mean", False), ("min", True)]
        self.check(x, indices, updates, forms, "scatter_along_axis", axis=axis)

    @parameterized.parameters(
        "bfloat16", "float16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3", "float8_e3m4"
    )
    def test_rounding_of_every_narrow_value(self, dtype):
        dtype = jnp.dtype(dtype)
        x = np.arange(256**dtype.itemsize).astype(f"uint{8 * dtype.itemsize}").view(dtype)
        x = x[:: 7 if self.backend == "emulated" and dtype.itemsize == 2 else 1]
        updates = self.rng.permutation(x)
        with np.errstate(all="ignore"):
            wide = [x.astype(np.float32), updates.astype(np.float32)]
            wide.append(wide[0] * wide[1])
            expected = wide[2].astype(dtype)
            # XLA may flush float32's subnormals.
            plain = ~np.any([(w != 0) & (abs(w) < np.finfo(np.float32).tiny) for w in wide], 0)
        actual = self.jm.scatter(x, np.arange(x.size), updates, reduce="multiply")
        assert_equal(is_nan(np.asarray(actual))[plain], is_nan(expected)[plain])
        plain &= ~is_nan(expected)
        assert_same(np.asarray(actual)[plain], expected[plain])

    @parameterized.parameters("float32", "float16")
    def test_elements_without_an_update_keep_their_bits(self, dtype):
        x = random_bits(self.rng, 1000, dtype)
        x[1], x[2], x[3] = np.finfo(dtype).smallest_subnormal, -0.0, np.nan
        count = 70_000 if self.backend != "emulated" else 3000
        for reduce in ("add", "mean"):
            out = self.jm.scatter(x, np.zeros(count, np.int32), 1, reduce=reduce)
            assert_same(np.asarray(out)[1:], x[1:])

    @parameterized.parameters("float32", "float64", "bfloat16")
    def test_extremes_propagate_nan(self, dtype):
        self.enable_x64_for(dtype)
        values = np.array([np.nan, -np.nan, np.inf, -np.inf, 0, -1, 2, -3]).astype(jnp.dtype(dtype))
        x, updates = np.repeat(values, 64), np.tile([np.repeat(values, 8), np.tile(values, 8)], 8)
        forms = [(reduce, self_too) for reduce in ("max", "min") for self_too in (True, False)]
        self.check(x, np.tile(np.arange(512), (2, 1)), updates, forms)

    def test_atomics(self):
        x, updates = normal(self.rng, (5, 3)), normal(self.rng, (200, 3))
        indices = self.indices(200, 5)
        for reduce, include_self in [("add", False), ("subtract", True), ("set", True)]:
            options = {"reduce": reduce, "include_self": include_self}
            actual = self.jm.scatter(
                x, indices, updates, deterministic=False, mode="drop", **options
            )
            assert_close(actual, reference.scatter(x, indices, updates, **options), 32)

    @parameterized.parameters("int32", "uint64", "float32", "float64")
    def test_many_updates_of_a_few_elements(self, dtype):
        """CUDA blocks then reduce apart. Whole numbers, so that every grouping is exact."""
        self.enable_x64_for(dtype)
        x, updates = (self.rng.integers(99, size=(2, n, 2)).astype(dtype) for n in (5, 3000))
        if "float" in dtype:
            x[:, 4], updates[0, 7, 0] = -0.0, np.nan
        indices = self.rng.integers(4, size=3000, dtype=np.int32)
        for reduce, include_self in [
            ("add", False),
            ("subtract", True),
            ("max", False),
            ("min", True),
        ]:
            options = {"axis": 1, "reduce": reduce, "include_self": include_self}
            actual = self.jm.scatter(x, indices, updates, deterministic=False, **options)
            assert_equal(actual, reference.scatter(x, indices, updates, **options))
            assert_same(np.asarray(actual)[:, 4], x[:, 4])

    def test_many_long_rows(self):
        """Enough that CUDA sorts them, although atomics could do it."""
        count = 400_000 if self.backend == "cuda" else 300
        x, updates = (self.rng.integers(-99, 99, (n, 128), np.int8) for n in (50, count))
        indices = self.rng.integers(49, size=count, dtype=np.int32)
        for reduce, fold in [("max", np.max), ("min", np.min), ("add", np.sum)]:
            rows = [fold([*x[i : i + 1], *updates[indices == i]], 0) for i in range(50)]
            actual = self.jm.scatter(
                np.float32(x), indices, np.float32(updates), reduce=reduce, deterministic=False
            )
            assert_equal(actual, np.float32(rows))

    def test_same_bits_on_every_run(self):
        count = 5000 if self.backend == "emulated" else 200_000
        indices, updates = self.indices(count, 20), normal(self.rng, count)
        run = jax.jit(lambda i, u: self.jm.scatter(jnp.zeros(22), i, u, reduce="add"))
        self.assertLen({np.asarray(run(indices, updates)).tobytes() for _ in range(5)}, 1)


@on_every_backend
class Layouts(BackendCase):
    @parameterized.parameters(((300, 4), 2), ((300, 5), 11), ((90, 4, 3), 3), ((1100, 3), 1))
    def test_many_short_items(self, shape, count):
        x, picked = operand(self.rng, shape, "int32"), (shape[0], count, *shape[2:])
        indices = self.rng.integers(-shape[1] - 1, shape[1] + 1, picked)
        for reduce in ("set", "add", "mean"):
            for updates in (operand(self.rng, picked, "int32"), np.int32(7)):
                actual = self.jm.scatter_along_axis(
                    x, indices, updates, 1, reduce=reduce, mode="drop"
                )
                whole = np.broadcast_to(updates, picked)
                assert_same(actual, reference.scatter_along_axis(x, indices, whole, 1, reduce))

    @parameterized.parameters("int8", "bfloat16", "int32", "float64")
    def test_one_update_for_many_indices(self, dtype):
        self.enable_x64_for(dtype)
        x, indices = (
            np.zeros((2, 999), jnp.dtype(dtype)),
            self.rng.integers(999, size=9001, dtype="i"),
        )
        add = lambda x, update: self.jm.scatter(x, indices, update, reduce="add")
        updates = np.array([1, 3]).astype(x.dtype)
        expected = np.bincount(indices, minlength=999) * np.array([[1], [3]])
        assert_same(jax.vmap(add)(x, updates), expected.astype(x.dtype))

    def test_one_array_as_x_and_updates(self):
        x, indices = operand(self.rng, (500, 8), "int32"), np.arange(500)[::-1]
        run = jax.jit(lambda x: self.jm.scatter(x, indices, x, reduce="add"), donate_argnums=0)
        assert_same(run(jnp.array(x)), x + x[::-1])

    def test_one_array_as_x_and_an_index(self):
        x, columns = self.rng.integers(90, size=(2, 90, 90), dtype=np.int32)
        add = lambda x: self.jm.index_put(x, (x, columns), 1, accumulate=True)
        expected = x.copy()
        np.add.at(expected, (x, columns), 1)
        assert_same(jax.jit(add, donate_argnums=0)(jnp.array(x)), expected)
