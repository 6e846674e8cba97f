"""Fast, checked masked, scatter and selection operators for JAX."""

from jaxmask._indexing.api import at, index_put
from jaxmask._labels import sparse_softmax_cross_entropy, take_labels
from jaxmask._masks import masked_fill, masked_scatter, masked_select, nonzero
from jaxmask._options import default_mode
from jaxmask._order import kthvalue, topk, topk_mask
from jaxmask._quantile import median, nanmedian, nanquantile, quantile
from jaxmask._quantized import QuantizedArray, dequantize, quantize
from jaxmask._ranking import Selection
from jaxmask._scatter import count_invalid_indices, scatter, scatter_along_axis, scatter_nd

__version__ = "0.1.0"

__all__ = [
    "QuantizedArray",
    "Selection",
    "at",
    "count_invalid_indices",
    "default_mode",
    "dequantize",
    "index_put",
    "kthvalue",
    "masked_fill",
    "masked_scatter",
    "masked_select",
    "median",
    "nanmedian",
    "nanquantile",
    "nonzero",
    "quantile",
    "quantize",
    "scatter",
    "scatter_along_axis",
    "scatter_nd",
    "sparse_softmax_cross_entropy",
    "take_labels",
    "topk",
    "topk_mask",
]
