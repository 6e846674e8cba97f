"""The emulator has teeth: it catches each fault planted in emulator/faulty_kernels.cu."""

import jax
import numpy as np
from absl.testing import parameterized

from tests import backends
from tests.util import assert_equal, assert_fails

VALUES = np.arange(256, dtype=np.int32)


def reverse(fault):
    target = backends.fenced_kernels("emulated").target("reverse")
    return jax.ffi.ffi_call(target, jax.ShapeDtypeStruct((256,), np.int32))(VALUES, fault=fault)


@backends.on(["emulated"])
class Teeth(backends.BackendCase):
    @parameterized.parameters("missing barrier", "unwritten output")
    def test_fault_gives_a_wrong_result(self, fault):
        assert_equal(reverse("none"), VALUES[::-1])
        self.assertIn(np.int32(-0x5A5A5A5B), np.asarray(reverse(fault)))  # the poison

    @parameterized.parameters(
        ("write past the end", "out-of-bounds write to a buffer"),
        ("write before the start", "out-of-bounds write to a buffer"),
        ("write to an input", "write to an input"),
        ("scratch overrun", "out-of-bounds write to scratch"),
        ("shared overrun", "out-of-bounds write to shared memory"),
        ("shared limit", "too much shared memory"),
        ("misaligned vector", "misaligned load"),
        ("divergent barrier", "deadlock"),
        ("partial warp", "deadlock"),
        ("empty grid", "invalid launch"),
        ("oversized block", "invalid launch"),
    )
    def test_fault_is_reported(self, fault, message):
        assert_fails(message, reverse, fault)
        assert_equal(reverse("none"), VALUES[::-1])
