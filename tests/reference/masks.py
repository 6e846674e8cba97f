"""The mask operators in plain NumPy, with the meaning of mode="drop"."""

import numpy as np


def masked_scatter(x, mask, source):
    x, mask = np.broadcast_arrays(x, mask)
    out = x.flatten()
    places = np.flatnonzero(mask)[: source.size]
    out[places] = source.ravel()[: places.size]
    return out.reshape(x.shape)


def masked_select(x, mask, size, fill_value=0):
    x, mask = np.broadcast_arrays(x, mask)
    chosen = x[mask != 0][:size]
    return np.concatenate([chosen, np.full(size - chosen.size, fill_value, x.dtype)])


def nonzero(mask, size):
    return tuple(
        masked_select(index.astype(np.int32), True, size, length)
        for index, length in zip(np.nonzero(mask), mask.shape, strict=True)
    )
