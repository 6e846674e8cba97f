"""The `mode` and `implementation` keywords."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from typing import Literal

import jax

Mode = Literal["raise", "drop"]
Implementation = Literal["ffi", "jnp"]

_MODES = ("raise", "drop")
_default_mode = jax.make_user_context("raise")


def default_mode(mode: Mode) -> AbstractContextManager[None]:
    """Sets what `mode=None` means inside a `with` block, for the current thread.

    The mode is part of `jax.jit`'s cache key, so a jitted function follows it.

    Args:
        mode: `"raise"` checks the data. `"drop"` skips the checks and whatever does not fit.

    Examples:
        >>> with jm.default_mode("drop"):
        ...     jm.masked_select(jnp.arange(4), jnp.ones(4, bool), size=2)
        Array([0, 1], dtype=int32)
    """
    check_choice("default_mode", "mode", mode, _MODES)
    return _default_mode(mode)


def check_choice(name: str, keyword: str, value: object, choices: Collection[str | None]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name}: {keyword} must be one of {listed}; got {value!r}.")


def resolve_mode(name: str, mode: Mode | None) -> Mode:
    if mode is None:
        return _default_mode.value
    check_choice(name, "mode", mode, (None, *_MODES))
    return mode


def check_implementation(name: str, implementation: Implementation | None) -> None:
    if implementation is not None:
        check_choice(name, "implementation", implementation, (None, "ffi", "jnp"))


def proven(name: str, mode: Mode | None) -> Mode:
    """The mode for data that is already known to be good. `mode` must still be a valid one."""
    resolve_mode(name, mode)
    return "drop"
