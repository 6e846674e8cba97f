"""`python -m benchmarks` times jaxmask beside its peers. docs/performance.md has the method."""
