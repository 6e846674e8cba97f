import os

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")
# Several test processes share one GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

from tests import backends  # noqa: E402


def pytest_configure(config):
    is_worker = hasattr(config, "workerinput")
    if not is_worker:
        backends.build()


def pytest_report_header():
    return f"jax {jax.__version__}; back ends: {', '.join(backends.NAMES)}"


@pytest.fixture(autouse=True, scope="class")
def _free_executables():
    """Thousands of live executables would exhaust the process's memory mappings."""
    yield
    jax.clear_caches()
