"""What a conversion or a comparison found."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from halfwise import _native


@dataclass(frozen=True, kw_only=True)
class Size:
    """The bytes of a model's stored floats, and the number of its nodes."""

    weight_bytes: int
    nodes: int


@dataclass(frozen=True, kw_only=True)
class OutputCheck:
    """An output's relative L2 error, if it was measured and is finite, and why it fails, if it does."""

    name: str
    error: float | None
    failure: str | None


@dataclass(frozen=True, kw_only=True)
class Range:
    """The magnitudes that a node yields in float32.

    `smallest` leaves zeros out, and `underflow` is the share of them below the half type's normal range.
    """

    smallest: float
    typical: float
    largest: float
    underflow: float


@dataclass(frozen=True, kw_only=True)
class Layer:
    """A node that computes with floats, in the type `dtype`.

    `reason` says why a conversion kept it in float32. `range` and `error`, the relative L2 distance of its
    result from float32's, are None where nothing was measured.
    """

    name: str
    op_type: str
    dtype: str
    reason: str | None
    range: Range | None
    error: float | None


@dataclass(frozen=True, kw_only=True)
class Culprit:
    """The first node that went wrong. `description` says how, in words that follow its name."""

    name: str
    op_type: str
    fault: Literal["overflows", "vanishes", "drifts"]
    description: str


class Report:
    """What `convert` or `compare` found. Printing it gives what the command prints.

    Its attributes are the keys of `to_dict()`: `status`, `half`, `tolerance`, `samples`, `casts`, `notes`,
    the `Size`s `before` and `after`, the `outputs`, the `layers`, the `culprit`, and the `reference` that the
    errors were measured against. Only halfwise makes one.
    """

    def __init__(self, rendered: list[str], files_in_use: Sequence[tuple[str, str]] = ()) -> None:
        self._json, self._text, self._page = rendered
        self._files_in_use = files_in_use
        data = self.to_dict()
        self.status: Literal["verified", "partly_verified", "unverified", "tolerance_missed"] = data["status"]
        self.half: str = data["half"]
        self.tolerance: float = data["tolerance"]
        self.samples: int = data["samples"]
        self.reference: Literal["original", "widened"] | None = data.get("reference")
        self.casts: int = data["casts"]
        self.notes: list[str] = data["notes"]
        self.before, self.after = Size(**data["before"]), Size(**data["after"])
        self.outputs = [OutputCheck(**output) for output in data["outputs"]]
        self.layers = [
            Layer(**layer | {"range": layer["range"] and Range(**layer["range"])}) for layer in data["layers"]
        ]
        self.culprit = Culprit(**data["culprit"]) if data["culprit"] else None

    @property
    def passed(self) -> bool:
        """Whether values were compared, and every output that was measured is within the tolerance."""
        return self.status in ("verified", "partly_verified")

    @property
    def kept_f32(self) -> list[Layer]:
        """The layers that a conversion kept in float32."""
        return [layer for layer in self.layers if layer.reason is not None]

    def to_dict(self) -> dict[str, Any]:
        """What the command prints with `--json`."""
        return dict(json.loads(self._json))

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write a self-contained page that draws each layer's range and the growth of the error.

        It raises `ValueError` rather than replace an ONNX model, or a file that the work read or wrote.
        """
        _native.write_page(os.fsdecode(path), self._page, self._files_in_use)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ([self._json, self._text, self._page], self._files_in_use)

    def __repr__(self) -> str:
        return self._text
