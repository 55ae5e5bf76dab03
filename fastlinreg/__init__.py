"""Least-squares fits: the exact answer, rounded once, in the time it takes to read the data."""

from .api.accumulator import Accumulator
from .api.chunks import fit_chunks
from .api.groups import fit_groups
from .api.line import fit
from .api.linear import fit_multiple, fit_polynomial
from .api.linregress import linregress
from .api.rolling import fit_rolling
from .integrations import compiled as _compiled  # noqa: F401
from .integrations.detrend import detrend
from .integrations.xarray import fit_xarray
from .results.line import LineFit
from .results.linear import LinearFit

__version__ = "0.2.0"
__all__ = [
    "Accumulator",
    "LineFit",
    "LinearFit",
    "detrend",
    "fit",
    "fit_chunks",
    "fit_groups",
    "fit_multiple",
    "fit_polynomial",
    "fit_rolling",
    "fit_xarray",
    "linregress",
]
