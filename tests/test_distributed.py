"""Two real processes under jax.distributed, on loopback."""

import socket
import subprocess
import sys


def work(port, process):
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.distributed.initialize(
        f"127.0.0.1:{port}", 2, process, coordinator_bind_address=f"127.0.0.1:{port}"
    )
    import numpy as np

    import jaxmask as jm
    from tests.util import assert_equal, assert_fails

    mesh = jax.make_mesh((2,), ("d",), (jax.sharding.AxisType.Auto,))
    by_row = jax.NamedSharding(mesh, jax.P("d"))
    share = lambda array: jax.make_array_from_callback(array.shape, by_row, array.__getitem__)

    @jax.jit
    def step(x, indices):
        added = jm.scatter_along_axis(x, indices, 10.0, 1, reduce="add")
        return jm.kthvalue(added, 5).values.sum()

    x, good = np.arange(20, dtype=np.float32).reshape(4, 5), np.zeros((4, 2), np.int32)
    bad = good.copy()
    bad[3, 1] = 5  # only the second process holds it
    for _ in range(3):
        assert_equal(step(share(x), share(good)), x[:, 0].sum() + 80)
        assert_fails("1 of the indices are out of range", step, share(x), share(bad))
    assert_equal(jm.median(share(x), implementation="jnp"), 9)


def test_both_get_the_result_and_both_get_the_error():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = "from tests.test_distributed import work; work({}, {})"
    processes = [subprocess.Popen([sys.executable, "-c", command.format(port, i)]) for i in (0, 1)]
    try:
        assert [process.wait(timeout=180) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
