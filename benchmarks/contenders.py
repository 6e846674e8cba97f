"""Turns a workload into calls that can be timed: one for each library and idiom."""

import dataclasses
import functools
import importlib.util
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.workload import Function, Workload

OURS, PLAIN_JAX, FLOOR = "jaxmask", "JAX", "floor"


@dataclasses.dataclass
class Contender:
    library: str
    call: Callable[[], Any]  # returns once the result is ready
    compile_seconds: float = 0


def on_gpu() -> bool:
    return jax.default_backend() == "gpu"


def _jax(
    library: str,
    function: Function,
    arguments: Any,
    *,
    in_place: bool,
    eager: bool = False,
    options: Any = None,
) -> Contender:
    arrays = [jnp.array(argument) for argument in arguments]
    start = time.perf_counter()
    if not eager:
        function = jax.jit(
            function, donate_argnums=(0,) if in_place else (), compiler_options=options
        )
        function.lower(*arrays).compile()
    seconds = time.perf_counter() - start

    def call() -> Any:
        result = function(*arrays)
        if in_place:
            arrays[0] = result
        for array in result if isinstance(result, tuple) else (result,):
            array.block_until_ready()
        return result

    return Contender(library, call, seconds)


def _numpy(function: Function, arguments: Any) -> Contender:
    arrays = [argument.copy() for argument in arguments]
    return Contender("NumPy", lambda: function(*arrays))


def _torch(function: Function, arguments: Any) -> Contender:
    import torch

    def convert(array: np.ndarray) -> Any:
        if array.dtype == jnp.bfloat16:
            return convert(array.view(np.int16)).view(torch.bfloat16)
        return torch.tensor(array, device="cuda" if on_gpu() else "cpu")

    tensors = list(map(convert, arguments))
    wait = torch.cuda.synchronize if on_gpu() else lambda: None

    def call() -> Any:
        result = function(*tensors)
        wait()
        return result

    return Contender("PyTorch", call)


def floor(moved_bytes: int) -> Contender:
    """A jitted pass that reads and writes this many bytes in place, so with no page faults."""
    # On a GPU, XLA's loop over a ragged length has no vector loads.
    words = np.zeros(-(-max(moved_bytes, 8) // 128) * 16, np.uint32)
    return _jax(FLOOR, lambda x: x + 1, [words], in_place=True)


def prepare(work: Workload) -> list[Contender]:
    """Ours comes first."""
    run = functools.partial(
        _jax, arguments=work.arguments, in_place=work.in_place, eager=work.eager
    )
    contenders = [run(OURS, work.ours)]
    contenders += [run(PLAIN_JAX, idiom, options=work.peer_xla_options) for idiom in work.plain_jax]
    if work.numpy is not None and not on_gpu():
        contenders.append(_numpy(work.numpy, work.arguments))
    if work.torch is not None and importlib.util.find_spec("torch"):
        contenders.append(_torch(work.torch, work.arguments))
    return contenders


def to_numpy(result: Any) -> list[np.ndarray]:
    def convert(leaf: Any) -> np.ndarray:
        if type(leaf).__module__ == "torch":
            leaf = (leaf.float() if leaf.element_size() == 2 else leaf).detach().cpu()
        array = np.array(leaf)
        return array.astype(np.float32) if array.itemsize <= 2 else array

    return [convert(leaf) for leaf in (result if isinstance(result, tuple) else (result,))]
