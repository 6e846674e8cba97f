"""Runs one test class on every implementation.

JAXMASK_TEST_BACKENDS narrows the list; "fastest" is the best CPU build. A back end that is asked
for and cannot run is a failure.
JAXMASK_TEST_SANITIZE, as for -fsanitize=, runs builds of the kernels with those sanitizers.
"""

import contextlib
import functools
import importlib.util
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import jax
import numpy as np
from absl.testing import parameterized

import jaxmask
from jaxmask import _kernels

ROOT = Path(__file__).parent.parent
SANITIZE = os.environ.get("JAXMASK_TEST_SANITIZE", "")
BUILD = ROOT / "build" / f"tests-jax{jax.__version__}{SANITIZE.replace(',', '-')}"


def _default_names():
    on_gpu = jax.default_backend() == "gpu" and _kernels.kernels_for("cuda")
    return ["jnp", *_kernels.instruction_sets(), "emulated", *(["cuda"] if on_gpu else [])]


_ASKED = os.environ.get("JAXMASK_TEST_BACKENDS", "").replace(
    "fastest", _kernels.instruction_sets()[0]
)
NAMES = _ASKED.replace(",", " ").split() or _default_names()


def _build(source, folder, *targets):
    tools = {**os.environ, "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    tools.pop("LD_PRELOAD", None)
    options = {
        "Python_EXECUTABLE": sys.executable,
        "JAXMASK_SANITIZE": SANITIZE,
        "JAXMASK_CUDA": "OFF",
    }
    configure = ["-S", source, "-B", BUILD / folder, "-G", "Ninja"]
    configure += [f"-D{name}={value}" for name, value in options.items()]
    for arguments in (configure, ["--build", BUILD / folder, "--target", *targets]):
        done = subprocess.run(["cmake", *arguments], env=tools, capture_output=True, text=True)
        if done.returncode != 0:
            raise RuntimeError(f"{targets} did not build:\n{done.stdout}\n{done.stderr}")


def build():
    """The emulator's module also holds the fence that every CPU back end runs in."""
    if any(name not in ("jnp", "cuda") for name in NAMES):
        _build(ROOT / "tests/emulator", "emulator", "_emulator")
    if SANITIZE:
        _build(ROOT, "kernels", *(f"_cpu_{n}" for n in NAMES if n in _kernels.instruction_sets()))


@functools.cache
def _load(folder, name):
    path = BUILD / folder / f"{name}{sysconfig.get_config_var('EXT_SUFFIX')}"
    spec = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@functools.cache
def fenced_kernels(name):
    module = emulator = _load("emulator", "_emulator")
    if name != "emulated":
        module = (
            _load("kernels", f"_cpu_{name}") if SANITIZE else _kernels.load_module(f"cpu_{name}")
        )
    handlers = {key: emulator.fence(handler) for key, handler in module.registrations().items()}
    return _kernels.register(f"fenced_{name}", handlers, "cpu")


@contextlib.contextmanager
def use(name):
    if name == "jnp":
        yield
    elif name == "cuda":
        with jax.default_device(jax.devices("cuda")[0]):
            yield
    else:
        with jax.default_device(jax.devices("cpu")[0]), _kernels.cpu_kernels(fenced_kernels(name)):
            yield


class WithImplementation:
    """jaxmask, with `implementation=` passed to every function."""

    def __init__(self, implementation):
        self._implementation = implementation

    def __getattr__(self, function):
        return functools.partial(getattr(jaxmask, function), implementation=self._implementation)


class Case(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.rng = np.random.default_rng(int(os.environ.get("JAXMASK_TEST_SEED", "0")))

    def enable_x64_for(self, dtype):
        dtype = np.dtype(dtype)
        self.enter_context(jax.enable_x64(dtype.itemsize >= (16 if dtype.kind == "c" else 8)))


class BackendCase(Case):
    __test__ = False
    backend = None

    def setUp(self):
        super().setUp()
        self.enter_context(use(self.backend))
        self.implementation = "jnp" if self.backend == "jnp" else "ffi"
        self.jm = WithImplementation(self.implementation)


def on(names):
    """Makes a subclass of a BackendCase for each of these back ends that is in use."""

    def decorate(cls):
        for name in (name for name in names if name in NAMES):
            title = f"{cls.__name__}_{name}"
            members = {"backend": name, "__test__": True, "__module__": cls.__module__}
            setattr(sys.modules[cls.__module__], title, type(cls)(title, (cls,), members))
        return cls

    return decorate


on_every_backend = on(NAMES)

# For tests of the Python rules, which cannot tell one CPU instruction set from another.
_SLOWER_SETS = [name for name in NAMES if name in _kernels.instruction_sets()][1:]
on_each_kind_of_backend = on([name for name in NAMES if name not in _SLOWER_SETS])
