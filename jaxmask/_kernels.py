"""Loads the compiled kernel modules and registers their handlers with XLA."""

import dataclasses
import functools
import importlib
import importlib.util
import os
import re
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import jax

# Part of every target's name, because JAX's compilation cache outlives a rebuilt module. Raise it
# whenever a handler's operands, results or attributes change.
_SIGNATURE_VERSION = 4

_ISA_VARIABLE = "JAXMASK_CPU_ISA"


@dataclasses.dataclass(frozen=True)
class Kernels:
    """One build of the handlers, registered with XLA."""

    name: str

    def target(self, handler: str) -> str:
        return f"jaxmask_{handler}_{self.name}_v{_SIGNATURE_VERSION}"


def register(name: str, handlers: Mapping[str, Any], platform: str) -> Kernels:
    kernels = Kernels(name)
    for handler, capsule in handlers.items():
        jax.ffi.register_ffi_target(kernels.target(handler), capsule, platform=platform)
        if handler != "guard":
            jax.ffi.register_ffi_target_as_batch_partitionable(kernels.target(handler))
    return kernels


@functools.cache
def _runtime_ffi_version() -> tuple[int, ...]:
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text()
    return tuple(map(int, re.findall(r"#define XLA_FFI_API_M(?:AJ|IN)OR (\d+)", header)))


def load_module(name: str) -> ModuleType:
    try:
        module = importlib.import_module(f"jaxmask._{name}")
    except ModuleNotFoundError as error:
        raise ImportError(
            f"jaxmask's compiled module _{name} is not in {Path(__file__).parent}. Build it with "
            "`pip install .`. If that folder is a source checkout, it hides the installed "
            "package: run Python from elsewhere, or use `pip install -e .`."
        ) from error
    if module.ffi_version > _runtime_ffi_version():
        raise ImportError(
            f"jaxmask was built against a newer jaxlib (FFI version {module.ffi_version}) than the "
            f"installed one ({_runtime_ffi_version()}). Reinstall jaxmask, or upgrade jaxlib."
        )
    return module


def instruction_sets() -> list[str]:
    """The CPU builds that this machine can run, fastest first."""
    return load_module("cpu_generic").instruction_sets()


def _load_cpu() -> Kernels:
    supported = instruction_sets()
    isa = os.environ.get(_ISA_VARIABLE) or supported[0]
    if isa not in supported:
        raise ImportError(
            f"{_ISA_VARIABLE}={isa} is not an instruction set that this CPU can run. "
            f"Unset it, or choose from: {', '.join(supported)}."
        )
    return register(isa, load_module(f"cpu_{isa}").registrations(), "cpu")


def _load_cuda() -> Kernels | None:
    if importlib.util.find_spec("jaxmask._cuda") is None:
        return None
    return register("cuda", load_module("cuda").registrations(), "CUDA")


# A context, and so part of jit's cache key: the tests run every build in one process.
cpu_kernels = jax.make_user_context(_load_cpu())
_cuda_kernels = _load_cuda()


def kernels_for(platform: str) -> Kernels | None:
    return cpu_kernels.value if platform == "cpu" else _cuda_kernels if platform == "cuda" else None
