"""The sparse loss in float64 NumPy. A label out of range is ignored."""

import numpy as np


def loss_and_gradient(logits, labels):
    wide = logits.astype(np.float64)
    shifted = wide - wide.max(-1, keepdims=True)
    log_softmax = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    one_hot = np.arange(logits.shape[-1]) == labels[..., None]
    gradient = (np.exp(log_softmax) - one_hot) * one_hot.any(-1, keepdims=True)
    return -np.where(one_hot, log_softmax, 0).sum(-1), gradient
