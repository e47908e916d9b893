"""Fourier transforms, windows and the mel filter bank."""

import numpy as np
import pytest

import halfwise
from support.models import apply, assert_like_onnxruntime, assert_same, node


def parts(values):
    return np.stack([values.real, values.imag], -1)


@pytest.mark.parametrize("length", [1, 6, 7, 67, 400])
@pytest.mark.parametrize("axis", [0, 1, -2])
def test_transforms_pad_and_truncate_as_numpy_does(length, axis):
    x = np.random.default_rng(0).normal(size=(3, 9, 5, 2))
    signal, options = x[..., 0] + 1j * x[..., 1], {"n": length, "axis": axis % 4}
    for given, attributes, expected in [
        (x, {}, parts(np.fft.fft(signal, **options))),
        (x, {"inverse": 1}, parts(np.fft.ifft(signal, **options))),
        (x[..., :1], {"onesided": 1}, parts(np.fft.rfft(signal.real, **options))),
        (x, {"inverse": 1, "onesided": 1}, np.fft.irfft(signal, **options)[..., None]),
    ]:
        assert_same(apply("DFT", given, length, axis, **attributes), expected, 0, 1e-12)
        assert_same(apply("DFT", given, length, axis=axis, opset=17, **attributes), expected, 0, 1e-12)


@pytest.mark.parametrize("shape", [(2, 4000), (2, 4000, 1)])
def test_a_speech_spectrogram(shape):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    window = apply("HannWindow", 400)
    frames = np.lib.stride_tricks.sliding_window_view(x.reshape(2, -1), 400, 1)[:, ::160]
    assert_same(apply("STFT", x, 160, window), np.float32(parts(np.fft.rfft(np.float64(frames) * window))))


@pytest.mark.parametrize("sizes", [(80, 400, 16000), (40, 1024, 22050)])
def test_mel_filter_banks(sizes):
    constants = dict(zip("abcde", [*sizes, np.float32(20), np.float32(8000)], strict=True))
    assert_like_onnxruntime([node("MelWeightMatrix", "a b c d e")], {}, constants)


@pytest.mark.parametrize(
    ("op_type", "inputs", "message"),
    [
        ("DFT", [np.zeros((4, 3))], r"last axis of the input \[4, 3\] must be 1"),
        ("DFT", [np.zeros((4, 1)), 2**40], "length is 1099511627776, but must be from 1 to"),
        ("DFT", [np.zeros((4, 1)), 4, -1], "axis 1 holds the real and imaginary parts"),
        ("STFT", [np.zeros((1, 4, 1)), 0], "frame_step is 0, but must be positive"),
        ("STFT", [np.zeros((1, 4, 1)), 1, np.ones(5)], "frame of 5 does not fit in a signal of 4"),
        ("HannWindow", [-1], "size is -1"),
        ("MelWeightMatrix", [8, 16, 8000, 0.0, 9000.0], "at most half the sample rate of 8000"),
    ],
)
def test_errors_name_the_values(op_type, inputs, message):
    with pytest.raises(halfwise.Error, match=f"{op_type}.*{message}"):
        apply(op_type, *inputs)
