"""Runs one test class on every implementation.

JAXMASK_TEST_BACKENDS narrows the list. A back end that is asked for and cannot run is a failure.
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

BUILD = Path(__file__).parent.parent / "build" / f"emulator-jax{jax.__version__}"


def _default_names():
    on_gpu = jax.default_backend() == "gpu" and _kernels.kernels_for("cuda")
    return ["jnp", *_kernels.instruction_sets(), "emulated", *(["cuda"] if on_gpu else [])]


NAMES = os.environ.get("JAXMASK_TEST_BACKENDS", "").replace(",", " ").split() or _default_names()


def need_emulator():
    return any(name not in ("jnp", "cuda") for name in NAMES)


def build_emulator():
    tools = {**os.environ, "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    configure = ["-S", Path(__file__).parent / "emulator", "-B", BUILD, "-G", "Ninja"]
    for arguments in ([*configure, f"-DPython_EXECUTABLE={sys.executable}"], ["--build", BUILD]):
        done = subprocess.run(["cmake", *arguments], env=tools, capture_output=True, text=True)
        if done.returncode != 0:
            raise RuntimeError(f"The emulator did not build:\n{done.stdout}\n{done.stderr}")


@functools.cache
def _emulator():
    path = BUILD / f"_emulator{sysconfig.get_config_var('EXT_SUFFIX')}"
    spec = importlib.util.spec_from_file_location("_emulator", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@functools.cache
def fenced_kernels(name):
    emulator = _emulator()
    module = emulator if name == "emulated" else _kernels.load_module(f"cpu_{name}")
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
