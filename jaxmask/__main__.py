"""`python -m jaxmask` prints what was built and what will run."""

import jax

from jaxmask import __version__, _kernels


def main() -> None:
    device = jax.devices()[0]
    on_cuda = "cuda" in device.client.platform_version.lower()
    kernels = _kernels.kernels_for("cuda" if on_cuda else device.platform)
    print(f"jaxmask {__version__}, jax {jax.__version__}")
    print(f"CPU kernels:    {', '.join(_kernels.instruction_sets())}")
    print(f"CUDA kernels:   {'built' if _kernels.kernels_for('cuda') else 'not built'}")
    print(f"Default device: {device.device_kind}")
    print(f"It will run:    {f'the {kernels.name} kernels' if kernels else 'the jnp lowering'}")


if __name__ == "__main__":
    main()
