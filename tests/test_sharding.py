"""Every operator and its gradient on four devices."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxmask
from jaxmask import _kernels
from tests import calls
from tests.backends import BackendCase, on
from tests.util import assert_close, assert_fails, normal

_COLLECTIVE = re.compile(
    r"= (.*?) (all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter)(?:-start)?\("
)


def mesh_of(style, shape=(4,), names=("d",)):
    kind = AxisType.Explicit if style == "explicit" else AxisType.Auto
    return jax.make_mesh(shape, names, (kind,) * len(shape), devices=jax.devices("cpu"))


def collectives(compiled):
    return _COLLECTIVE.findall(compiled.as_text())


class ShardedCase(BackendCase):
    def compile(self, function, operands, style, spec=P("d"), mesh=None, **options):  # noqa: B008
        mesh = mesh or mesh_of(style)
        if style == "manual":
            function = jax.shard_map(function, mesh=mesh, in_specs=spec, out_specs=spec, **options)
        with jax.set_mesh(mesh):
            placed = jax.device_put(operands, NamedSharding(mesh, spec))
            compiled = jax.jit(function).lower(*placed).compile()
        return compiled, placed

    def assert_matches(self, function, operands, *how, reference=None, **options):
        expected = jax.jit(reference or function)(*operands)
        compiled, placed = self.compile(function, operands, *how, **options)
        jax.tree.map(assert_close, compiled(*placed), expected)
        return collectives(compiled)


@on(["jnp", _kernels.instruction_sets()[0]])
class Sharding(ShardedCase):
    @parameterized.parameters(calls.NAMES)
    def test_batch_axis(self, name):
        operands = calls.operands(self.rng, 8)
        function = calls.with_gradient(calls.batched(name, self.jm))
        expected = jax.jit(function)(*operands)
        for style, mode in [
            ("auto", "drop"),
            ("explicit", "raise"),
            ("manual", "raise"),
            ("explicit", "drop"),
        ]:
            with self.subTest(style=style, mode=mode), jaxmask.default_mode(mode):
                compiled, placed = self.compile(function, operands, style)
                results = compiled(*placed)
                jax.tree.map(assert_close, results, expected)
                self.assertEqual({r.sharding.shard_shape(r.shape)[0] for r in results}, {2})
                for shape, kind in collectives(compiled):
                    self.assertEqual((mode, kind), ("raise", "all-reduce"))
                    self.assertNotRegex(shape, r"\[\d")  # scalars only

    @parameterized.product(name=calls.NAMES, style=["auto", "explicit"])
    def test_operated_axis(self, name, style):
        x, mask, indices = calls.operands(self.rng, 2)
        function = calls.with_gradient(calls.batched(name, self.jm))
        self.assert_matches(lambda x, m: function(x, m, indices), (x, mask), style, P(None, "d"))

    @parameterized.parameters(
        (12, slice(2, 7, 2), "explicit"),
        (12, slice(1, None, 3), "explicit"),
        (4, slice(1, None, 5), "explicit"),
        (40, slice(None, -12, -3), "explicit"),
        (40, slice(27, -7, 2), "auto"),
    )
    def test_strided_slice_of_a_sharded_axis(self, length, part, style):
        x, options = normal(self.rng, (8, length)), self.jm.scatter.keywords
        chosen = np.isin(np.arange(length), np.arange(length)[part])
        read = lambda x: jaxmask.at(x)[:, part].get(**options)
        triple = lambda x: jaxmask.at(x)[:, part].multiply(3, **options)
        for function, expected in [
            (read, [x[:, part], 2 * x * chosen]),
            (triple, [np.where(chosen, 3 * x, x), np.where(chosen, 18 * x, 2 * x)]),
        ]:
            both = calls.with_gradient(function)
            compiled, placed = self.compile(both, (x,), style, P(None, "d"))
            jax.tree.map(assert_close, compiled(*placed), expected)

    @parameterized.product(spec=[P("d"), P(None, "d")], style=["auto", "explicit"])
    def test_invalid_indices_are_counted_where_they_lie(self, spec, style):
        indices = self.rng.integers(-9, 9, (8, 400), np.int32)
        count = lambda i: jaxmask.count_invalid_indices(i, (5,), axis=0)
        compiled, placed = self.compile(count, (indices,), style, spec)
        self.assertEqual(compiled(*placed), np.sum((indices < -5) | (indices >= 5)))
        self.assertEqual(collectives(compiled), [("s32[]", "all-reduce")])

    def test_two_mesh_axes(self):
        operands, mesh = calls.operands(self.rng, 4, 2), mesh_of("auto", (2, 2), ("a", "b"))
        for name in ("kthvalue", "scatter_along_axis", "cross_entropy", "masked_scatter"):
            function = calls.with_gradient(jax.vmap(calls.batched(name, self.jm)))
            with jaxmask.default_mode("drop"):
                self.assertEmpty(self.assert_matches(function, operands, "auto", P("a", "b"), mesh))
            self.assert_matches(function, operands, "manual", P("a"), mesh, axis_names={"a"})

    @parameterized.parameters("kthvalue", "scatter_set", "cross_entropy", "index_put")
    def test_uneven_batch(self, name):
        function = calls.with_gradient(calls.batched(name, self.jm))
        split = NamedSharding(mesh_of("auto"), P("d"))
        uneven = lambda *arrays: function(*jax.lax.with_sharding_constraint(arrays, split))
        self.assert_matches(uneven, calls.operands(self.rng, 5), "auto", P(), reference=function)

    @parameterized.parameters(
        ("auto", {}), ("explicit", {}), ("manual", {}), ("manual", {"check_vma": False})
    )
    def test_bad_data_on_one_shard_raises_everywhere(self, style, options):
        x, mask, indices = calls.operands(self.rng, 8)
        for name in ("masked_scatter", "scatter_along_axis", "cross_entropy", "kthvalue"):
            call = calls.batched(name, self.jm)

            def step(*operands, call=call):
                """Every device waits for the others afterwards."""
                total = calls.with_gradient(call)(*operands)[-1].sum()
                return operands[0] + (jax.lax.psum(total, "d") if style == "manual" else total)

            compiled, good = self.compile(step, (x, mask, indices), style, **options)
            for row in self.rng.integers(8, size=25):
                bad = x, mask.copy(), indices.copy()
                bad[1][row], bad[2][row] = True, 99
                assert_fails(f"jaxmask.*{name}", compiled, *jax.device_put(bad, good[0].sharding))
            self.assertTrue(np.isfinite(compiled(*good)).all())

    def test_shared_operand_inside_shard_map(self):
        x, _, indices = calls.operands(self.rng, 8)

        def loss(table, indices, total=lambda part: part):
            add = functools.partial(self.jm.scatter, reduce="max")
            return total((jax.vmap(add, (None, 0, None))(table, indices, 0.1) ** 2).sum())

        summed = functools.partial(loss, total=lambda part: jax.lax.psum(part, "d"))
        sharded = jax.shard_map(summed, mesh=mesh_of("auto"), in_specs=(P(), P("d")), out_specs=P())
        assert_close(jax.jit(jax.grad(sharded))(x[0], indices), jax.grad(loss)(x[0], indices))


@on(["jnp"])
class AlongAShardedAxis(ShardedCase):
    @parameterized.product(
        name=["kthvalue", "median", "quantile", "topk", "topk_mask", "cross_entropy"],
        style=["auto", "explicit"],
    )
    def test_needs_only_all_reduces(self, name, style):
        x, mask, indices = calls.operands(self.rng, 2)
        function = calls.with_gradient(calls.batched(name, self.jm))
        found = self.assert_matches(
            lambda x, m: function(x, m, indices), (x, mask), style, P(None, "d")
        )
        self.assertEqual({kind for _, kind in found}, {"all-reduce"})

    @parameterized.parameters(("d", None), (None, "d"))
    def test_pruning_sharded_weights(self, *spec):
        prune = lambda w: jnp.where(self.jm.topk_mask(abs(w), 100, None), w, 0)
        weights = self.rng.standard_normal((16, 32), np.float32)
        found = self.assert_matches(prune, (weights,), "auto", P(*spec))
        self.assertEqual({kind for _, kind in found}, {"all-reduce"})
