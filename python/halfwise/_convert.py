"""Converting a model to mixed precision, and comparing one with its original."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, Literal, TypeAlias, TypedDict

import numpy as np

from halfwise import _native
from halfwise._arrays import Array, Input, Strings, as_array, numbers_or_strings
from halfwise._errors import unless_missed
from halfwise._model import Limits, Model, as_source
from halfwise._report import Report

StrPath: TypeAlias = str | os.PathLike[str]
Samples: TypeAlias = Mapping[str, Input] | Iterable[Mapping[str, Input]] | StrPath | Iterable[StrPath]


class Photos(TypedDict, total=False):
    """Changes to how image files are prepared. What is left out is as for the command."""

    size: int | tuple[int, int]
    """The side, or the height and width, that the model is given."""
    crop: float
    """The share of the scaled photo's side that is kept."""
    mean: float | Sequence[float]
    """Subtracted from pixels that go from 0 to 1: one value, or one for each channel."""
    std: float | Sequence[float]
    """What the pixels are then divided by."""


def convert(
    source: Model,
    target: StrPath,
    calibration: Samples | None = None,
    to: Literal["f16", "bf16"] = "f16",
    tolerance: float | None = None,
    keep_f32: Iterable[str] = (),
    force_half: Iterable[str] = (),
    half_io: bool = False,
    *,
    require_verified: bool = False,
    threads: int | None = None,
    limits: Limits | None = None,
    photos: Photos | None = None,
) -> Report:
    """Write `source` in mixed precision to the ONNX file `target`, which appears whole or not at all.

    `calibration` is a dict of arrays by input name, an iterable of such dicts, or paths of arrays, images or
    folders. Without it the result is unverified. `tolerance` is the largest relative L2 error of an output:
    by default 5e-3 for "f16" and 4e-2 for "bf16". If it cannot be met, nothing is written and
    `ToleranceError` is raised. `keep_f32` and `force_half` are globs of node names or operator types.
    `half_io` makes float32 inputs and outputs half precision too. `photos` says how image files are
    prepared, and `limits` bounds what the model may ask for.

    With `require_verified`, any status but "verified" also writes nothing and raises `ToleranceError`.
    A source that is already in half precision is measured against itself widened to float32.
    A `target` that is one of the source's files or a sample, by any path or link, raises `ValueError`.
    """
    options = {
        "to": to,
        "tolerance": tolerance,
        "keep_f32": _patterns(keep_f32),
        "force_half": _patterns(force_half),
        "half_io": bool(half_io),
        "require_verified": bool(require_verified),
        "threads": threads,
    }
    samples = None if calibration is None else _samples(calibration, photos or {})
    report, failure = _native.convert(as_source(source, limits), os.fsdecode(target), samples, options)
    return unless_missed(Report(*report), failure)


def compare(
    reference: Model,
    candidate: Model,
    inputs: Samples,
    tolerance: float | None = None,
    *,
    threads: int | None = None,
    limits: Limits | None = None,
    photos: Photos | None = None,
) -> Report:
    """Run `candidate` with real half-precision rounding beside `reference`, and find where they part.

    `inputs` is like `convert`'s `calibration`. A missed tolerance raises nothing: see the report's `passed`
    and `culprit`. A reference that is in half precision itself is widened to float32 first.
    """
    models = [as_source(reference, limits), as_source(candidate, limits)]
    return Report(*_native.compare(models, _samples(inputs, photos or {}), tolerance, threads))


def _patterns(patterns: Iterable[str]) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns)


def _samples(
    samples: Samples, photos: Photos
) -> tuple[list[str], dict[str, object]] | Iterator[list[tuple[str, Array | Strings]]]:
    rest: Iterator[Any] = iter([samples] if isinstance(samples, str | os.PathLike | Mapping) else samples)
    first = list(islice(rest, 1))
    if first and isinstance(first[0], str | os.PathLike):
        return [os.fsdecode(path) for path in chain(first, rest)], _photo_settings(photos)
    if photos:
        raise ValueError("photos is for image files, but the samples are arrays, which are fed as they are")
    return map(_arrays, chain(first, rest))


def _photo_settings(photos: Mapping[str, Any]) -> dict[str, object]:
    shapes = {"size": (2,), "crop": (), "mean": (-1,), "std": (-1,)}
    settings: dict[str, object] = dict.fromkeys(shapes)
    for name, given in photos.items():
        if name not in shapes:
            raise ValueError(f"photos has no setting {name!r}; it has {', '.join(shapes)}")
        try:
            values = np.broadcast_to(given, 2) if name == "size" else np.asarray(given)
            fitted = values.astype(int if name == "size" else float, casting="same_kind")
            settings[name] = fitted.clip(0 if name == "size" else -np.inf).reshape(shapes[name]).tolist()
        except (TypeError, ValueError):
            raise ValueError(f"photos has the {name} {given!r}; see halfwise.Photos") from None
    return settings


def _arrays(sample: object) -> list[tuple[str, Array | Strings]]:
    if not isinstance(sample, Mapping):
        raise TypeError(f"a sample is a {type(sample).__name__}, but must map input names to arrays")
    return [(name, numbers_or_strings(as_array(value))) for name, value in sample.items()]
