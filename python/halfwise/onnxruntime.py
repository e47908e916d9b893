"""halfwise as an execution provider, for programs that are written for ONNX Runtime."""

from __future__ import annotations

import functools
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from halfwise import _native
from halfwise._model import Limits
from halfwise._session import Accumulate, Guard, Precision

try:
    import onnxruntime
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "halfwise.onnxruntime needs ONNX Runtime 1.24 or later: pip install onnxruntime", name=error.name
    ) from error

if TYPE_CHECKING:
    from typing_extensions import Unpack

if [int(part) for part in re.findall(r"\d+", onnxruntime.__version__)[:2]] < [1, 24]:
    raise ImportError(
        f"halfwise.onnxruntime needs ONNX Runtime 1.24 or later, but {onnxruntime.__version__} is installed. "
        "Plug-in providers came in 1.23, and work with control flow from 1.24"
    )

__all__ = ["add_to", "disable", "enable", "get_ep_names", "get_library_path"]

_NAME = "HalfwiseExecutionProvider"
_THREADS = f"ep.{_NAME.lower()}.threads"
_SPINNING = "session.intra_op.allow_spinning"
# Marks the options that the provider was added to, and says who chooses its threads: "halfwise" or "session".
_ADDED = "halfwise.added"
# A list of all available providers includes Azure's, which computes nothing on the machine.
_ORDINARY = {"CPUExecutionProvider", "AzureExecutionProvider", _NAME}
_registering = threading.Lock()


class _Options(TypedDict, total=False):
    precision: Precision
    device: str
    threads: int | None
    guard: Guard
    accumulate: Accumulate
    tolerance: float | None
    limits: Limits | None


def get_library_path() -> str:
    """The library to give to `onnxruntime.register_execution_provider_library`."""
    return _native.__file__


def get_ep_names() -> list[str]:
    """The names of the providers in that library."""
    return [_NAME]


def add_to(session_options: onnxruntime.SessionOptions, **options: Unpack[_Options]) -> None:
    """Make the sessions that are created with `session_options` use halfwise, with `Session`'s `options`.

    Unless `threads` is given, halfwise takes as many as the session's `intra_op_num_threads`.
    """
    if not isinstance(session_options, onnxruntime.SessionOptions):
        kind = type(session_options).__name__
        raise TypeError(f"the first argument is a {kind}, but must be an onnxruntime.SessionOptions")
    if _entry(session_options, _ADDED):
        raise ValueError("halfwise was already added to these options")
    _add(session_options, _spelled(options))
    _constructor.has_added_options = True
    _constructor.update()


def enable(**options: Unpack[_Options]) -> None:
    """Make every later `InferenceSession` on the CPU use halfwise, with `Session`'s `options`."""
    _devices()
    _constructor.enabled = _spelled(options)
    _constructor.update()


def disable() -> None:
    """Undo `enable`. Sessions that exist go on using halfwise."""
    _constructor.enabled = None
    _constructor.update()


class _Constructor:
    """Stands in for `InferenceSession.__init__`, to add the provider and to tell it the thread count."""

    def __init__(self) -> None:
        self.enabled: dict[str, str] | None = None
        self.has_added_options = False
        self._installed: Any = None

    def update(self) -> None:
        is_needed, current = (
            self.enabled is not None or self.has_added_options,
            onnxruntime.InferenceSession.__init__,
        )
        if is_needed and self._installed is None:
            onnxruntime.InferenceSession.__init__ = self._installed = self._around(current)
        # If something else has wrapped ours since, ours stays and does nothing.
        elif not is_needed and current is self._installed:
            onnxruntime.InferenceSession.__init__, self._installed = current.__wrapped__, None

    def _around(self, construct: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(construct)
        def wrapper(
            session: Any,
            path_or_bytes: Any,
            sess_options: Any = None,
            providers: Any = None,
            provider_options: Any = None,
            **others: Any,
        ) -> None:
            settings = sess_options or onnxruntime.SessionOptions()
            if self.enabled is not None and _suits(settings, providers or []):
                sess_options, providers, provider_options = settings, _choose(settings, self.enabled), None
            if _entry(settings, _ADDED) == "session":
                _follow_threads(settings)
            construct(session, path_or_bytes, sess_options, providers, provider_options, **others)

        return wrapper


_constructor = _Constructor()


def _suits(settings: onnxruntime.SessionOptions, providers: Sequence[Any]) -> bool:
    """Whether a session asks for nothing but the CPU, and is not there to write a model."""
    names = {provider[0] if isinstance(provider, tuple) else provider for provider in providers}
    has_own_options = any(isinstance(it, tuple) and it[0] == _NAME for it in providers)
    has_own_choice = has_own_options or (settings.has_providers() and not _entry(settings, _ADDED))
    writes = settings.optimized_model_filepath or _entry(settings, "ep.context_enable") == "1"
    return names <= _ORDINARY and not has_own_choice and not writes


def _choose(settings: onnxruntime.SessionOptions, options: dict[str, str]) -> list[Any] | None:
    """The `providers` for a session that is to use halfwise, or None if its settings have them."""
    if _entry(settings, _ADDED):
        return None
    # Before ONNX Runtime could name a plug-in, the only way was to change the program's own options.
    if _NAME not in onnxruntime.get_available_providers():
        _add(settings, options)
        return None
    _stop_spinning(settings)
    return [(_NAME, {"threads": str(settings.intra_op_num_threads)} | options), "CPUExecutionProvider"]


def _add(settings: onnxruntime.SessionOptions, options: dict[str, str]) -> None:
    settings.add_provider_for_devices(_devices(), options)
    settings.add_session_config_entry(_ADDED, "halfwise" if "threads" in options else "session")
    _stop_spinning(settings)


def _follow_threads(settings: onnxruntime.SessionOptions) -> None:
    if (_entry(settings, _THREADS) or "0") != str(settings.intra_op_num_threads):
        settings.add_session_config_entry(_THREADS, str(settings.intra_op_num_threads))


def _stop_spinning(settings: onnxruntime.SessionOptions) -> None:
    """ONNX Runtime's idle threads would otherwise take the cores from halfwise's."""
    if _entry(settings, _SPINNING) is None:
        settings.add_session_config_entry(_SPINNING, "0")


def _entry(settings: onnxruntime.SessionOptions, key: str) -> str | None:
    try:
        return str(settings.get_session_config_entry(key))
    except RuntimeError:
        return None


def _devices() -> list[Any]:
    """The provider's devices, once its library is registered."""

    def find() -> list[Any]:
        return [device for device in onnxruntime.get_ep_devices() if device.ep_name == _NAME][:1]

    with _registering:
        if not find():
            onnxruntime.register_execution_provider_library(_NAME, get_library_path())
    return find()


def _spelled(options: Mapping[str, Any]) -> dict[str, str]:
    """Provider options, checked. ONNX Runtime would answer a wrong one by leaving the provider out."""
    limits = {f"limits.{name}": value for name, value in (options.get("limits") or {}).items()}
    flat = {**options, **limits, "limits": None}
    spelled = {name: str(value) for name, value in flat.items() if value is not None}
    _native.check_provider_options(list(spelled.items()))
    return spelled
