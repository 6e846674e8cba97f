"""Values of masked_scatter, masked_select and nonzero."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized

import jaxmask
from tests.backends import BackendCase, Case, on_each_kind_of_backend, on_every_backend
from tests.reference import masks as reference
from tests.util import (
    DTYPES,
    assert_equal,
    assert_fails,
    assert_same,
    broadcast_variants,
    random_bits,
    random_mask,
)

T, F = True, False


class MaskCase(BackendCase):
    def check(self, x, mask, size):
        """All three operators, with `size` elements on the packed side."""
        source = random_bits(self.rng, size, x.dtype)

        @jax.jit
        def run(x, mask, source):
            return (
                self.jm.masked_scatter(x, mask, source, mode="drop"),
                self.jm.masked_select(x, mask, size=size, mode="drop"),
                self.jm.nonzero(mask, size=size, mode="drop"),
            )

        for one_mask in mask if isinstance(mask, list) else [mask]:
            scattered, selected, indices = run(x, one_mask, source)
            assert_same(scattered, reference.masked_scatter(x, one_mask, source))
            assert_same(selected, reference.masked_select(x, one_mask, size))
            jax.tree.map(assert_same, indices, reference.nonzero(np.atleast_1d(one_mask), size))

    def masks(self, shape):
        size = int(np.prod(shape))
        in_runs = np.repeat(random_mask(self.rng, size // 97 + 1), 97)[:size].reshape(shape)
        return [in_runs, *(random_mask(self.rng, shape, d) for d in (0, 0.01, 0.5, 0.97, 1))]


@on_every_backend
class Kernels(MaskCase):
    @parameterized.parameters(DTYPES)
    def test_dtype(self, dtype):
        self.enable_x64_for(dtype)
        self.check(random_bits(self.rng, 8300, dtype), self.masks(8300), 4200)

    @parameterized.parameters(0, 1, 7, 16, 31, 63, 64, 65, 129, 4095, 4096, 4097, 65535, 131137)
    def test_length(self, length):
        dtype = ["uint8", "int16", "float32"][length % 3]
        x, masks = random_bits(self.rng, length, dtype), self.masks(length)
        self.check(x, masks, int(masks[3].sum()))

    @parameterized.parameters(("int8", 1_100_000), ("float32", 300_000), ("int64", 70_000))
    def test_many_tasks(self, dtype, length):
        self.enable_x64_for(dtype)
        self.check(random_bits(self.rng, length, dtype), self.masks(length)[:4], length // 2)

    @parameterized.parameters(
        (5000, 2, "int8"),
        (5000, 3, "int8"),
        (300, 7, "int16"),
        (9000, 12, "float32"),
        (4100, 33, "float32"),
        (70, 2560, "bfloat16"),
        (3, 100_001, "float32"),
    )
    def test_rows(self, rows, width, dtype):
        x = random_bits(self.rng, (rows, width), dtype)
        self.check(x, self.masks((rows, 1)), (rows // 2 + 1) * width)

    @parameterized.parameters((300, 5), (40, 100), (3, 9001))
    def test_batch(self, batch, length):
        x, source = (random_bits(self.rng, (batch, length), "int16") for _ in range(2))
        mask = random_mask(self.rng, x.shape)
        scattered = jax.vmap(self.jm.masked_scatter)(x, mask, source)
        selected = jax.vmap(lambda x, m: self.jm.masked_select(x, m, size=length))(x, mask)
        for i in range(batch):
            assert_same(scattered[i], reference.masked_scatter(x[i], mask[i], source[i]))
            assert_same(selected[i], reference.masked_select(x[i], mask[i], length))

    @parameterized.parameters(((9000,), (9000,)), ((200, 50), (200, 1)))
    def test_in_place(self, shape, mask_shape):
        x, source = (random_bits(self.rng, shape, "float32") for _ in range(2))
        scatter = jax.jit(self.jm.masked_scatter, donate_argnums=0)
        for mask in self.masks(mask_shape):
            expected = reference.masked_scatter(x, mask, source)
            assert_same(scatter(jnp.array(x), mask, source), expected)

    def test_one_array_as_x_and_source(self):
        x, mask = random_bits(self.rng, 9000, "int32"), random_mask(self.rng, 9000)
        run = jax.jit(lambda x: self.jm.masked_scatter(x, mask, x), donate_argnums=0)
        assert_same(run(jnp.array(x)), reference.masked_scatter(x, mask, x))

    def test_size_far_beyond_the_mask(self):
        self.check(random_bits(self.rng, 10, "int32"), self.masks(10), 5000)


@on_each_kind_of_backend
class Meaning(MaskCase):
    def test_broadcasting(self):
        shapes = broadcast_variants((3, 5, 2, 3))
        for i, j in self.rng.integers(len(shapes), size=(20, 2)):
            x, mask = random_bits(self.rng, shapes[i], "int32"), random_mask(self.rng, shapes[j])
            self.check(x, mask, int(self.rng.choice([7, 30, 90])))

    @parameterized.parameters(((), ()), ((0, 3), (3,)), ((2, 0), (2, 1)), ((4,), (0, 1)))
    def test_empty_and_0d(self, shape, mask_shape):
        self.check(random_bits(self.rng, shape, "int32"), np.ones(mask_shape, bool), 2)

    def test_logical_order(self):
        x = np.array([[1, 2], [3, 4]]).T
        assert_equal(self.jm.masked_select(x, np.ones((2, 2), bool)), [1, 3, 2, 4])

    def test_count_is_taken_after_broadcasting(self):
        x, mask = jnp.zeros((2, 2), int), np.array([[T, F]])
        assert_equal(self.jm.masked_scatter(x, mask, [7, 8]), [[7, 0], [8, 0]])
        assert_equal(self.jm.masked_select(x + 1, mask), [1, 1])
        with self.assertRaisesRegex(ValueError, "selects 2 elements, but source has only 1"):
            self.jm.masked_scatter(x, mask, [7])

    def test_empty_source(self):
        x, empty = jnp.array([1.0, 2.0]), jnp.zeros(0)
        assert_equal(self.jm.masked_scatter(x, [F, F], empty), x)
        with self.assertRaisesRegex(ValueError, "selects 1 elements, but source has only 0"):
            self.jm.masked_scatter(x, [T, F], empty)

    def test_source_that_ends_inside_a_row(self):
        out = self.jm.masked_scatter(jnp.zeros((2, 2), int), [[T], [T]], [1, 2, 3], mode="drop")
        assert_equal(out, [[1, 2], [3, 0]])

    def test_integer_masks(self):
        x = jnp.arange(4)
        assert_equal(self.jm.masked_select(x, jnp.array([0, 256, -1, 0])), [1, 2])
        assert_equal(self.jm.masked_select(x, np.array([2**32, 0, 0, 1])), [0, 3])

    def test_fill_values(self):
        x, mask = jnp.array([1.0, 2.0]), np.array([F, T])
        for fill in (-0.0, np.nan, jnp.float32(5)):
            out = self.jm.masked_select(x, mask, size=2, fill_value=fill)
            assert_same(out, np.array([2, fill], np.float32))
        assert_equal(self.jm.nonzero([[F, T]], size=2), [[0, 1], [1, 2]])
        assert_equal(self.jm.nonzero([[F, T]], size=2, fill_value=-1), [[0, -1], [1, -1]])
        assert_equal(self.jm.nonzero([[F, T]], size=2, fill_value=(7, 8)), [[0, 7], [1, 8]])

    @parameterized.parameters(
        ("bool", True), ("int8", -128), ("uint16", 65535), ("bfloat16", -1.5), ("float32", -np.inf),
        ("int64", -(2**63)), ("uint64", 2**64 - 1), ("float64", -0.0), ("complex64", 1 - 2j),
    )  # fmt: skip
    def test_long_padding(self, dtype, fill):
        self.enable_x64_for(jnp.dtype(dtype))
        x, mask = random_bits(self.rng, (4500, 2), dtype), random_mask(self.rng, (4500, 2), 0.3)
        for own in (mask, mask[:, :1]):
            chosen = x[np.broadcast_to(own, x.shape)]
            expected = np.append(chosen, np.full(8000 - chosen.size, fill, x.dtype))
            select = lambda fill, own=own: self.jm.masked_select(x, own, size=8000, fill_value=fill)
            assert_same(select(fill), expected)
            assert_same(jax.jit(select)(np.array(fill, x.dtype)), expected)
        [found] = self.jm.nonzero(mask.ravel(), size=8000, fill_value=-1)
        assert_equal(found, np.append(np.flatnonzero(mask), np.full(8000 - mask.sum(), -1)))

    def test_padding_has_no_tangent(self):
        select = lambda x: self.jm.masked_select(x, np.array([F, T]), size=3, fill_value=5)
        out, tangent = jax.jvp(select, [jnp.array([1.0, 2.0])], [jnp.array([3.0, 4.0])])
        assert_equal([out, tangent], [[2, 5, 5], [4, 0, 0]])
        assert_equal(jax.grad(lambda x: (select(x) ** 2).sum())(jnp.array([1.0, 2.0])), [0, 4])

    def test_concrete_mask_gives_the_exact_length_under_jit(self):
        mask = jnp.array([T, F, T])
        assert_equal(jax.jit(lambda x: self.jm.masked_select(x, mask))(jnp.arange(3)), [0, 2])
        assert_equal(self.jm.nonzero(mask), [[0, 2]])


@on_each_kind_of_backend
class Checks(BackendCase):
    @parameterized.parameters("masked_scatter", "masked_select", "nonzero")
    def test_raises_with_the_counts_everywhere(self, name):
        call = {
            "masked_scatter": lambda x, mask: self.jm.masked_scatter(x, mask, x[:2]),
            "masked_select": lambda x, mask: self.jm.masked_select(x, mask, size=2),
            "nonzero": lambda x, mask: x[self.jm.nonzero(mask, size=2)],
        }[name]
        message = f"{name}: the mask selects 3 elements, but (source has only|size is) 2"
        x, good, bad = jnp.arange(4.0), np.array([T, F, F, T]), np.array([T, T, F, T])
        expected = call(x, good)
        gradient = jax.grad(lambda x, mask: call(x, mask).sum())
        transformed = [jax.jit(call), gradient, jax.jit(gradient)]
        for _ in range(2):  # the second round takes jit's fast path
            with self.assertRaisesRegex(ValueError, f"^{message}"):
                call(x, bad)
            for function in transformed:
                assert_fails(message, function, x, bad)
            assert_fails(message, jax.vmap(call, (None, 0)), x, np.stack([good, bad, good]))
            assert_equal(transformed[0](x, good), expected)

    def test_gradient_for_x_alone_is_checked(self):
        gradient = jax.jit(jax.grad(lambda x, m: self.jm.masked_scatter(x, m, jnp.ones(1)).sum()))
        assert_fails("selects 2 elements", gradient, jnp.ones(2), np.array([T, T]))

    def test_empty_result_is_checked(self):
        select = jax.jit(lambda x: self.jm.masked_select(x, x > 0, size=0))
        assert_fails("selects 2 elements, but size is 0", select, jnp.ones(2))

    def test_rows_are_reported_as_elements(self):
        with self.assertRaisesRegex(ValueError, "selects 6 elements, but source has only 3"):
            self.jm.masked_scatter(jnp.ones((4, 3)), [[T], [F], [T], [F]], jnp.ones((1, 3)))


class Arguments(Case):
    x, mask = np.ones(3, np.float32), np.ones(3, bool)

    def test_default_mode_reaches_a_cached_jit(self):
        select = jax.jit(lambda x: jaxmask.masked_select(x, x > 0, size=1))
        assert_fails("size is 1", select, self.x)
        with jaxmask.default_mode("drop"):
            assert_equal(select(self.x), [1])
            with self.assertRaisesRegex(ValueError, "size is 1"):
                jaxmask.masked_select(self.x, self.mask, size=1, mode="raise")
        assert_fails("size is 1", select, self.x)

    def test_no_check_where_shapes_prove_it(self):
        trace = jax.make_jaxpr(jaxmask.masked_scatter)
        self.assertNotIn("guard", str(trace(self.x, self.mask, self.x)))
        self.assertIn("guard", str(trace(self.x, self.mask, self.x[:2])))

    def test_sub_byte_types_use_jnp(self):
        x = jnp.array([1, -2, 3], jnp.int4)
        assert_equal(jaxmask.masked_select(x, [T, T, F]).astype(int), [1, -2])
        with self.assertRaisesRegex(ValueError, "no kernels for int4"):
            jaxmask.masked_select(x, self.mask, implementation="ffi")

    def test_mistakes(self):
        x, mask = self.x, self.mask
        scatter, select, nonzero = jaxmask.masked_scatter, jaxmask.masked_select, jaxmask.nonzero
        for error, message, call in [
            (TypeError, "mask must be bool or integer; got float32", lambda: select(x, x)),
            (TypeError, "source has dtype bool and x has float32", lambda: scatter(x, mask, mask)),
            (TypeError, "x must be an array of numbers", lambda: select(None, mask)),
            (TypeError, "x must be an array of numbers", lambda: select(jax.random.key(0), True)),
            (ValueError, r"x \(3,\), mask \(2,\)", lambda: scatter(x, mask[:2], x)),
            (TypeError, "Pass size=", lambda: jax.jit(nonzero)(mask)),
            (TypeError, "size must be a Python int", lambda: nonzero(mask, size=2.0)),
            (TypeError, "size must be a Python int", lambda: jax.jit(nonzero)(mask, size=2)),
            (ValueError, "size must not be negative; got -1", lambda: nonzero(mask, size=-1)),
            (ValueError, "mode must be one of.*'clip'", lambda: nonzero(mask, mode="clip")),
            (ValueError, "mode must be one of", lambda: jaxmask.default_mode(None)),
            (ValueError, "implementation must be", lambda: nonzero(mask, implementation="cuda")),
            (ValueError, "must be a scalar", lambda: select(x, mask, size=4, fill_value=x)),
            (ValueError, "has 2 entries", lambda: nonzero(mask, size=4, fill_value=(1, 2))),
        ]:
            with self.subTest(message), self.assertRaisesRegex(error, message):
                call()

    def test_mask_too_long_for_int32(self):
        huge = jax.ShapeDtypeStruct((2**16, 2**15 + 1), bool)
        with self.assertRaisesRegex(ValueError, "jax_enable_x64"):
            jax.eval_shape(lambda mask: jaxmask.nonzero(mask, size=1), huge)
