"""Inputs and assertions that the test files share."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FLOATS = ["float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64"]
REALS = ["bool", *INTEGERS, *FLOATS]
DTYPES = [*REALS, "complex64", "complex128"]


def random_bits(rng, shape, dtype):
    """Every bit pattern is as likely as any other."""
    dtype = jnp.dtype(dtype)
    if dtype == np.bool_:
        return np.asarray(rng.random(shape) < 0.5)
    count = int(np.prod(shape))
    return np.frombuffer(rng.bytes(count * dtype.itemsize), dtype).reshape(shape).copy()


def normal(rng, shape, dtype="float32"):
    return np.asarray(rng.standard_normal(shape)).astype(jnp.dtype(dtype))


def random_mask(rng, shape, density=0.5):
    return np.asarray(rng.random(shape) < density)


def is_nan(array):
    with np.errstate(invalid="ignore"):
        return np.asarray(array != array)


def assert_same(actual, expected):
    """The same shape, dtype and bits. XLA may turn a bfloat16 or float8 NaN into another NaN."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.name.startswith(("bfloat", "float8")):
        np.testing.assert_array_equal(is_nan(actual), is_nan(expected))
        actual, expected = actual[~is_nan(actual)], expected[~is_nan(expected)]
    if actual.tobytes() != expected.tobytes():
        np.testing.assert_array_equal(actual, expected)
        raise AssertionError(f"equal values, but different bits:\n{actual}\n{expected}")


def assert_equal(actual, expected):
    """The same shape and values."""
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_array_equal(actual, expected)


def assert_fails(pattern, function, *arguments):
    """A check fails inside a transformed function, where JAX picks the exception's type."""
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError, IndexError), match=pattern):
        jax.block_until_ready(function(*arguments))


def broadcast_variants(shape):
    """Every shape left by dropping leading axes and setting any of the others to 1."""
    return [
        variant
        for first in range(len(shape) + 1)
        for variant in itertools.product(*((length, 1) for length in shape[first:]))
    ]


def mapped_subsets(count, axis=0):
    """`in_axes` for every non-empty subset of the operands."""
    return [axes for axes in itertools.product((axis, None), repeat=count) if axis in axes]


def loop(function, in_axes, *arguments):
    """What vmap should give."""
    pairs = list(zip(arguments, in_axes, strict=True))
    size = next(argument.shape[axis] for argument, axis in pairs if axis is not None)
    results = [
        function(*(a if axis is None else np.take(a, i, axis) for a, axis in pairs))
        for i in range(size)
    ]
    return jax.tree.map(lambda *items: np.stack(items), *results)


def assert_vmap_matches(function, reference, in_axes, *batches, compare=assert_equal):
    """`batches` have a leading batch axis; an unmapped operand is its batch's first item."""
    arguments = [
        batch[0] if axis is None else np.moveaxis(batch, 0, axis)
        for batch, axis in zip(batches, in_axes, strict=True)
    ]
    actual = jax.tree.leaves(jax.vmap(function, in_axes)(*arguments))
    expected = jax.tree.leaves(loop(reference, in_axes, *arguments))
    for got, wanted in zip(actual, expected, strict=True):
        compare(got, wanted)


def awkward_rows(rng, shape, axis, dtype):
    """Random bits, heavy ties, plain numbers, sorted both ways, periodic, and constant or NaN."""
    dtype = jnp.dtype(dtype)
    is_integer = dtype.kind in "biu"
    bits = random_bits(rng, shape, dtype)
    if is_integer:
        limits = [0, 1] if dtype.kind == "b" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
        few, plain = np.array([*limits, 0, 1], dtype), bits >> 3 if dtype.kind != "b" else bits
        constant = few[1]
    else:
        few, plain = np.array([-0.0, 0.0, 1, -2]).astype(dtype), normal(rng, shape, dtype)
        constant = np.array(np.nan).astype(dtype)
    ascending = np.take_along_axis(plain, np.argsort(plain.astype(float), axis), axis)
    periodic = np.take(plain, np.arange(shape[axis]) % 16, axis)
    ties = few[rng.integers(4, size=shape)]
    return [
        bits,
        ties,
        plain,
        ascending,
        np.flip(ascending, axis),
        periodic,
        np.full(shape, constant),
    ]


def assert_close(actual, expected, steps=8):
    """The same shape and dtype. Floats may differ by this many steps of the largest value."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    if not jnp.issubdtype(expected.dtype, jnp.inexact):
        return assert_same(actual, expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    # Narrow floats are rounded once, so they can only be off by one step of their own.
    eps, is_narrow = float(jnp.finfo(expected.dtype).eps), expected.itemsize < 4
    actual, expected = actual.astype(complex), expected.astype(complex)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    slack = steps * scale * (2.0**-23 if is_narrow else eps)
    np.testing.assert_allclose(actual, expected, rtol=eps, atol=slack)
