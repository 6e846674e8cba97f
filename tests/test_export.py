"""Exported modules are plain StableHLO."""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
from absl.testing import parameterized

import jaxmask as jm
from tests import calls
from tests.backends import Case, WithImplementation
from tests.util import assert_close

_RUN_WITHOUT_JAXMASK = """
import pickle, sys
sys.modules["jaxmask"] = None
import jax
with open(sys.argv[1], "rb") as file:
    modules, operands = pickle.load(file)
results = {name: jax.export.deserialize(module).call(*operands) for name, module in modules.items()}
with open(sys.argv[1], "wb") as file:
    pickle.dump(jax.device_get(results), file)
"""


def export(function, operands, shapes, **options):
    specs = jax.export.symbolic_args_specs(operands, shapes)
    with jm.default_mode("drop"):
        return jax.export.export(jax.jit(function), **options)(*specs)


class Export(Case):
    def test_every_operator_runs_without_jaxmask_on_any_batch(self):
        operands, modules, expected = calls.operands(self.rng, 3), {}, {}
        for name in calls.NAMES:
            function = calls.with_gradient(calls.batched(name, WithImplementation(None)))
            exported = export(function, operands, "batch, _", platforms=["cpu", "cuda", "tpu"])
            self.assertNotRegex(exported.mlir_module(), "custom_call @(jaxmask|xla)")
            modules[name], expected[name] = exported.serialize(), jax.jit(function)(*operands)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "exchange")
            path.write_bytes(pickle.dumps((modules, operands)))
            subprocess.run([sys.executable, "-c", _RUN_WITHOUT_JAXMASK, path], check=True)
            jax.tree.map(assert_close, pickle.loads(path.read_bytes()), expected)

    @parameterized.parameters(
        lambda x, m, i: jm.masked_scatter(x, m, 2 * x),
        lambda x, m, i: jm.masked_scatter(x, m[:, :1], x[::-1]),
        lambda x, m, i: jm.masked_select(x, m, size=7),
        lambda x, m, i: jm.nonzero(m, size=7),
        lambda x, m, i: jm.median(x, 0, method="linear"),
        lambda x, m, i: jm.quantile(x, 0.4),
        lambda x, m, i: jm.kthvalue(x, 2, 0),
        lambda x, m, i: jm.scatter(x[0], i, x[:, : calls.M], reduce="add"),
        lambda x, m, i: jm.scatter(x, i[:, 0] % 3, x),
        lambda x, m, i: jm.at(x)[m].add(x[0]),
        lambda x, m, i: jm.at(x)[jnp.arange(x.shape[0]), i[:, 0]].set(0),
    )
    def test_symbolic_batch_is_operated_on(self, function):
        exported = export(function, calls.operands(self.rng, 1), "batch, _")
        for size in (2, 5):
            operands = calls.operands(self.rng, size)
            with jm.default_mode("drop"):
                jax.tree.map(assert_close, exported.call(*operands), function(*operands))

    def test_a_check_cannot_be_exported(self):
        with self.assertRaisesRegex(ValueError, r'jaxmask.scatter checks .*default_mode\("drop"\)'):
            jax.export.export(jax.jit(jm.scatter))(jnp.ones(2), jnp.zeros(1, int), 1.0)

    def test_a_kernel_cannot_be_exported(self):
        with self.assertRaisesRegex(ValueError, "plain StableHLO"):
            jax.export.export(jax.jit(lambda x: jm.median(x, implementation="ffi")))(jnp.ones(2))
