"""Half precision for neural networks that is safe and really faster."""

from halfwise import _native, _public, ops
from halfwise._convert import Photos, compare, convert
from halfwise._errors import (
    DeviceError,
    Error,
    HalfOverflowError,
    ModelError,
    OverflowWarning,
    PrecisionError,
    PrecisionWarning,
    RunError,
    ToleranceError,
)
from halfwise._model import Limits
from halfwise._report import Culprit, Layer, OutputCheck, Range, Report, Size
from halfwise._session import ModelMetadata, Session, Stream, ValueInfo

__all__ = [
    "Culprit",
    "DeviceError",
    "Error",
    "HalfOverflowError",
    "Layer",
    "Limits",
    "ModelError",
    "ModelMetadata",
    "OutputCheck",
    "OverflowWarning",
    "Photos",
    "PrecisionError",
    "PrecisionWarning",
    "Range",
    "Report",
    "RunError",
    "Session",
    "Size",
    "Stream",
    "ToleranceError",
    "ValueInfo",
    "compare",
    "convert",
    "ops",
    "set_num_threads",
]
__version__ = _native.VERSION


def set_num_threads(n: int) -> None:
    """Set how many threads `halfwise.ops` uses. The default is one for each physical core.

    Results do not depend on it.
    """
    _native.set_num_threads(n)


_public.publish(globals())
