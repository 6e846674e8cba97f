"""NumPy's indexing under jit: `plan` reads an index, `steps` carries it out, `api` is its face."""
