"""Fast, checked masked, scatter and selection operators for JAX."""

from jaxmask._masks import masked_fill, masked_scatter, masked_select, nonzero
from jaxmask._options import default_mode

__version__ = "0.1.0"

__all__ = [
    "default_mode",
    "masked_fill",
    "masked_scatter",
    "masked_select",
    "nonzero",
]
