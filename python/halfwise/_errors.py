"""The exceptions. Wrong arguments and unreadable files raise Python's own."""


class Error(Exception):
    """The base of halfwise's exceptions."""


class ModelError(Error):
    """The model is malformed, or needs something that halfwise lacks."""


class RunError(Error):
    """The model failed while running."""
