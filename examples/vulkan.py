"""Exports jaxmask's operators, compiles them with IREE and runs them on a Vulkan device.

It needs `pip install iree-base-compiler iree-base-runtime` and a Vulkan driver. Mesa's software one
will do (Debian's mesa-vulkan-drivers).
"""

import subprocess
import sysconfig
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxmask as jm


def _iree(tool: str, folder: str, *arguments: str) -> None:
    command = [str(Path(sysconfig.get_path("scripts"), f"iree-{tool}")), *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"iree-{tool} failed:\n{done.stderr}")


def _as_words(array: Any) -> Any:
    """IREE on Mesa loses the last bytes of an input or output that is not whole 32-bit words."""
    return array.astype(np.int32) if array.dtype.kind in "biu" else array


def run_on_vulkan(function: Callable[..., Any], *given: Any) -> list[np.ndarray]:
    """Bools and narrow integers among the results come back as int32."""

    def on_words(*words: jax.Array) -> Any:
        restored = (word.astype(array.dtype) for word, array in zip(words, given, strict=True))
        return jax.tree.map(_as_words, function(*restored))

    arguments = list(map(_as_words, given))
    with jm.default_mode("drop"):  # an exported module cannot raise
        exported = jax.export.export(jax.jit(on_words, keep_unused=True))(*arguments)
    inputs = [f"in{i}.npy" for i in range(len(arguments))]
    outputs = [f"out{i}.npy" for i in range(len(exported.out_avals))]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "module.mlir").write_text(exported.mlir_module())
        for name, argument in zip(inputs, arguments, strict=True):
            np.save(Path(folder, name), np.asarray(argument, order="C"))
        _iree(
            "compile", folder, "module.mlir", "--iree-hal-target-device=vulkan", "-o", "module.vmfb"
        )
        # Through files, because IREE's Python runtime refuses unaligned NumPy arrays.
        files = [f"--input=@{name}" for name in inputs] + [f"--output=@{name}" for name in outputs]
        _iree(
            "run-module",
            folder,
            "--device=vulkan",
            "--module=module.vmfb",
            "--function=main",
            *files,
        )
        return [np.load(Path(folder, name)) for name in outputs]


def program(x: jax.Array, mask: jax.Array, indices: jax.Array) -> dict[str, Any]:
    return {
        "kthvalue": jm.kthvalue(x, 3).values,
        "masked_fill": jm.masked_fill(x, mask[:1], -1),
        "masked_scatter": jm.masked_scatter(x, mask, 2 * x),
        "scatter": jm.scatter(x, indices, x[:3], reduce="add"),
    }


def main() -> None:
    x = np.random.default_rng(0).standard_normal((5, 24), np.float32)
    arguments = x, x > 0, np.array([4, 1, 4], np.int32)
    expected = jax.jit(program)(*arguments)
    for name, result in zip(expected, run_on_vulkan(program, *arguments), strict=True):
        np.testing.assert_allclose(result, expected[name], atol=1e-6)
        print(f"{name} on Vulkan agrees with the native kernels.")


if __name__ == "__main__":
    main()
