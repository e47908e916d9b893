"""The exceptions. Wrong arguments and unreadable files raise Python's own."""

from halfwise._report import Report


class Error(Exception):
    """The base of halfwise's exceptions."""


class ModelError(Error):
    """The model is malformed, or needs something that halfwise lacks."""


class DeviceError(Error):
    """The GPU cannot be used, as when its driver or a library is missing."""


class RunError(Error):
    """The model failed while running."""


class PrecisionError(RunError):
    """A result was beyond the tolerance, and the session's guard is "raise"."""


class HalfOverflowError(PrecisionError):
    """A float16 value overflowed, and the session's guard is "raise"."""


class ToleranceError(Error):
    """A conversion missed its tolerance, or was required to be verified and is not.

    Nothing was written. `report` has what was measured.
    """

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


class PrecisionWarning(RuntimeWarning):
    """A result was beyond the tolerance, or could not be checked. The message says what was done."""


class OverflowWarning(PrecisionWarning):
    """A float16 value overflowed. The message names the node, and says what was done."""


def unless_missed(report: Report, failure: str | None) -> Report:
    """Return a conversion's report, or raise `ToleranceError` with it if there is a `failure`."""
    if failure is not None:
        raise ToleranceError(failure, report)
    return report
