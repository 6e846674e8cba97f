"""The few primitives that the public functions stand on, each with one canonical shape."""
