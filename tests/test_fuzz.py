"""Every kernel on seeded random shapes, masks, ranks and wild indices.

It is what the sanitizers and qemu run. JAXMASK_FUZZ_ROUNDS makes it longer.
"""

import math
import os

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized

import jaxmask
from tests.backends import BackendCase, on_every_backend
from tests.reference import labels as loss
from tests.reference import masks, order, scatter
from tests.reference.quantized import quantized
from tests.util import DTYPES, REALS, assert_close, assert_same, awkward_rows, normal, random_bits

ROUNDS = range(int(os.environ.get("JAXMASK_FUZZ_ROUNDS", "5")))


@on_every_backend
class Fuzz(BackendCase):
    def start(self, round_, dtypes):
        self.rng = np.random.default_rng([round_, self.rng.integers(2**30)])
        dtype = jnp.dtype(str(self.rng.choice(dtypes)))
        self.enable_x64_for(dtype)
        return dtype

    def length(self, most):
        return int(math.exp(self.rng.uniform(0, math.log(max(most, 1) + 1))))

    def shape(self, rank):
        """Large enough, now and then, for several threads."""
        shape, left = [], self.rng.choice([3000, 30_000 if self.backend == "emulated" else 600_000])
        for axis in range(rank):
            shape.append(left if axis == rank - 1 else self.length(left))
            left //= shape[-1]
        return tuple(
            self.rng.permutation(
                [max(int(n * self.rng.uniform(0.5, 1)), 1) for n in shape]
            ).tolist()
        )

    def mask(self, shape):
        runs = self.rng.random(math.prod(shape)) < self.rng.choice([0, 0.01, 0.5, 0.99, 1])
        return np.repeat(runs[: -(-runs.size // (run := self.length(100)))], run)[
            : runs.size
        ].reshape(shape)

    def wild(self, shape, length):
        tame = self.rng.integers(-length - 1, length + 1, shape, np.int32)
        return np.where(self.rng.random(shape) < 0.05, random_bits(self.rng, shape, "int32"), tame)

    @parameterized.parameters(ROUNDS)
    def test_masks(self, round_):
        dtype = self.start(round_, DTYPES)
        rows, width = self.shape(2) if round_ % 2 else (*self.shape(1), 1)
        x, mask = random_bits(self.rng, (rows, width), dtype), self.mask((rows, 1))
        size = int(self.rng.integers(rows + 2))
        source = random_bits(self.rng, size * width, dtype)
        assert_same(
            self.jm.masked_scatter(x, mask, source, mode="drop"),
            masks.masked_scatter(x, mask, source),
        )
        selected = self.jm.masked_select(x, mask, size=source.size, mode="drop")
        assert_same(selected, masks.masked_select(x, mask, source.size))
        jax.tree.map(
            assert_same, self.jm.nonzero(mask, size=size, mode="drop"), masks.nonzero(mask, size)
        )

    @parameterized.parameters(ROUNDS)
    def test_select(self, round_):
        dtype, shape = self.start(round_, REALS), self.shape(1 + round_ % 3)
        axis = int(
            np.argmax(shape)
            if math.prod(shape) > 300 * min(shape)
            else self.rng.integers(len(shape))
        )
        x = awkward_rows(self.rng, shape, axis, dtype)[self.rng.integers(7)]
        # An array even if 0-d: a bad scalar is refused in every mode.
        k = np.asarray(abs(self.wild(tuple(np.delete(shape, axis)), shape[axis])))
        where, top = self.mask(shape) if round_ % 2 else None, self.length(min(shape[axis], 300))
        found = self.jm.kthvalue(x, k, axis, where=where, mode="drop")
        jax.tree.map(assert_same, tuple(found), order.kthvalue(x, k, axis, where=where))
        jax.tree.map(assert_same, tuple(self.jm.topk(x, top, axis)), order.topk(x, top, axis))
        marked = self.jm.topk_mask(x, np.asarray(k - 1), axis, where=where, mode="drop")
        assert_same(marked, order.topk_mask(x, k - 1, axis, where=where))

    @parameterized.parameters(ROUNDS)
    def test_gather(self, round_):
        dtype, (items, slots, width) = self.start(round_, DTYPES), self.shape(3)
        x = random_bits(self.rng, (items, slots, width), dtype)
        indices = self.wild((items if round_ % 2 else 1, self.length(2 * slots)), slots)
        get = lambda x, i: jaxmask.at(x)[i].get(mode="drop", implementation=self.implementation)
        actual = (
            jax.vmap(get)(x, indices) if round_ % 2 else jax.vmap(get, (0, None))(x, indices[0])
        )
        valid = (indices >= -slots) & (indices < slots)
        rows = np.take_along_axis(x, indices[..., None] % slots, 1)
        assert_same(actual, np.where(valid[..., None], rows, np.zeros((), dtype)))

    @parameterized.parameters(ROUNDS)
    def test_quantize(self, round_):
        dtype, shape = self.start(round_, ["int8", "uint8", "int16", "int32"]), self.shape(3)
        x = random_bits(self.rng, shape, "float32") if round_ % 2 else 50 * normal(self.rng, shape)
        shared = lambda: np.where(self.rng.random(3) < 0.5, shape, 1)
        scale, zero_point = (
            self.rng.uniform(0.01, 2, shared()),
            self.rng.integers(99, size=shared()),
        )
        actual = self.jm.quantize(x, scale, zero_point, dtype).values
        assert_same(actual, quantized(x, scale, zero_point, dtype))

    @parameterized.parameters(ROUNDS)
    def test_scatter(self, round_):
        """Whole numbers, so that every grouping is exact."""
        dtype = self.start(round_, ["int8", "int32", "int64", "bfloat16", "float16", "float32"])
        count, width = self.shape(2) if round_ % 2 else (*self.shape(1), 1)
        slots = self.length(2 * count)
        x, updates = (self.rng.integers(-3, 4, (n, width)).astype(dtype) for n in (slots, count))
        indices = self.wild(count, slots)
        valid = (indices >= -slots) & (indices < slots)
        for reduce, ufunc in [("add", np.add), ("min", np.minimum), ("set", None)]:
            expected = x.astype(np.int64)
            if ufunc is None:
                expected[indices[valid]] = updates[valid].astype(np.int64)
            else:
                ufunc.at(expected, indices[valid], updates[valid].astype(np.int64))
            actual = self.jm.scatter(x, indices, updates, reduce=reduce, mode="drop")
            assert_same(actual, expected.astype(dtype))
        if not valid.all():
            with self.assertRaisesRegex(IndexError, f" {np.sum(~valid)} of the indices"):
                self.jm.scatter(x, indices, updates)

    @parameterized.parameters(ROUNDS)
    def test_part_of_rows(self, round_):
        """For a batch that shares its indices. Whole numbers, so that every grouping is exact."""
        dtype = self.start(round_, ["int8", "int64", "bfloat16", "float32", "complex64"])
        (count, width), items = self.shape(2), 1 + round_ % 2
        unit = int(self.rng.choice([1, 16]))  # aligned, for the vector paths
        start, size, rest = (unit * -(-self.length(width) // unit) for _ in range(3))
        slots, part = self.length(2 * count), slice(start, start + size)
        x = self.rng.integers(-3, 4, (items, slots, start + size + rest)).astype(dtype)
        updates = self.rng.integers(-3, 4, (items, count, size)).astype(dtype)
        indices = self.wild(count, slots)
        valid = (indices >= -slots) & (indices < slots)
        options = {"mode": "drop", "implementation": self.implementation}
        indexed, good = jaxmask.at(x)[:, indices, part], np.s_[:, indices[valid], part]
        rows = x[:, indices % slots, part]
        assert_same(indexed.get(**options), np.where(valid[:, None], rows, np.zeros((), dtype)))
        for method, ufunc in [("add", np.add), ("max", np.maximum), ("set", None)]:
            if method == "max" and dtype.kind == "c":
                continue
            expected, given = (a.real.astype(np.int64) for a in (x, updates[:, valid]))
            if ufunc is None:
                expected[good] = given
            else:
                ufunc.at(expected, good, given)
            assert_same(getattr(indexed, method)(updates, **options), expected.astype(dtype))

    @parameterized.parameters(ROUNDS)
    def test_several_axes(self, round_):
        """Coordinates in one array and in one for each axis, for a batch with its own or not."""
        dtype, depth = self.start(round_, ["int32", "int64"]), 2 + round_ % 4
        lengths = tuple(self.length(round(3000 ** (1 / depth))) for _ in range(depth))
        items, count = self.length(4), self.length(self.shape(1)[0] // 4)
        x, updates = (random_bits(self.rng, (items, *s), dtype) for s in (lengths, [count]))
        shared = self.rng.random() < 0.5
        parts = [self.wild(count if shared else (items, count), n).astype(dtype) for n in lengths]
        good = [(part >= -n) & (part < n) for part, n in zip(parts, lengths, strict=True)]
        valid = np.broadcast_to(np.all(good, 0), updates.shape)
        rows = np.broadcast_to(np.arange(items)[:, None], valid.shape)
        index = tuple(np.broadcast_to(part, valid.shape)[valid] for part in (rows, *parts))
        expected = x.copy()
        np.add.at(expected, index, updates[valid])

        def add(x, coordinates, updates, mode="drop"):
            if isinstance(coordinates, tuple):
                return self.jm.index_put(x, coordinates, updates, accumulate=True, mode=mode)
            return self.jm.scatter_nd(x, coordinates, updates, reduce="add", mode=mode)

        for given in (tuple(parts), np.stack(parts, -1)):
            mapped = jax.jit(jax.vmap(add, (0, None if shared else 0, 0)))
            assert_same(mapped(x, given, updates), expected)
        first = tuple(part.reshape(-1, count)[0] for part in parts)
        if bad := sum(np.sum(~own.reshape(-1, count)[0]) for own in good):
            with self.assertRaisesRegex(IndexError, f" {bad} of the indices"):
                add(x[0], first, updates[0], "raise")

    @parameterized.parameters(ROUNDS)
    def test_many_ranks(self, round_):
        """Enough for the CPU kernels to sort the row."""
        dtype, length = self.start(round_, REALS), self.length(min(self.shape(1)[0], 5000))
        x = awkward_rows(self.rng, (length,), 0, dtype)[self.rng.integers(7)]
        k = self.rng.integers(1, length + 1, 33 + length // 16)
        found = jax.vmap(lambda k: self.jm.kthvalue(x, k, mode="drop"))
        expected = order.kthvalue(np.broadcast_to(x, (k.size, length)), k, -1)
        jax.tree.map(assert_same, tuple(found(k)), expected)
        assert_same(jax.jit(lambda k: found(k).values)(k), expected[0])

    @parameterized.parameters(ROUNDS)
    def test_scatter_reductions(self, round_):
        dtype = self.start(round_, ["uint8", "int16", "uint32", "int64"])
        shape, axis = (self.length(5), self.length(40), self.length(20)), round_ % 3
        x, updates = (random_bits(self.rng, shape, dtype) for _ in range(2))
        indices = self.wild(shape, shape[axis])
        reduce = str(self.rng.choice(scatter.REDUCTIONS))
        actual = self.jm.scatter_along_axis(x, indices, updates, axis, reduce=reduce, mode="drop")
        assert_same(actual, scatter.scatter_along_axis(x, indices, updates, axis, reduce))

        factors = np.float32(self.rng.choice([-1, 1], shape))
        multiply = lambda u: self.jm.scatter_along_axis(
            jnp.ones_like(u), indices, u, axis, reduce="multiply", mode="drop"
        )
        products = scatter.scatter_along_axis(
            np.ones_like(factors), indices, factors, axis, "multiply"
        )
        valid = (indices >= -shape[axis]) & (indices < shape[axis])
        expected = np.take_along_axis(products, indices % shape[axis], axis) * factors * valid
        assert_close(jax.jit(jax.grad(lambda u: multiply(u).sum()))(factors), expected)

    @parameterized.parameters(ROUNDS)
    def test_cross_entropy(self, round_):
        dtype, (rows, classes) = (
            self.start(round_, ["bfloat16", "float32", "float64"]),
            self.shape(2),
        )
        logits, labels = normal(self.rng, (rows, classes), dtype), self.wild(rows, classes)
        run = lambda logits: self.jm.sparse_softmax_cross_entropy(logits, labels, mode="drop")
        actual = jax.jit(lambda logits: (run(logits), jax.grad(lambda x: run(x).sum())(logits)))(
            logits
        )
        for got, wanted in zip(actual, loss.loss_and_gradient(logits, labels), strict=True):
            assert_close(got, wanted.astype(dtype), 64)
