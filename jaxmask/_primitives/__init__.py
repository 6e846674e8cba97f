"""The primitives that the public functions stand on, each with one canonical shape."""

from jaxmask._primitives import scatter_derivatives  # noqa: F401
