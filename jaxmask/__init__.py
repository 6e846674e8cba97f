"""Fast, checked masked, scatter and selection operators for JAX."""

from jaxmask._masks import masked_fill, masked_scatter, masked_select, nonzero
from jaxmask._options import default_mode
from jaxmask._order import kthvalue, topk, topk_mask
from jaxmask._quantile import median, nanmedian, nanquantile, quantile
from jaxmask._ranking import Selection

__version__ = "0.1.0"

__all__ = [
    "Selection",
    "default_mode",
    "kthvalue",
    "masked_fill",
    "masked_scatter",
    "masked_select",
    "median",
    "nanmedian",
    "nanquantile",
    "nonzero",
    "quantile",
    "topk",
    "topk_mask",
]
