"""Files as Pillow, NumPy and PyTorch really save them, given to the command."""

import io
import json
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
from PIL import Image, ImageOps

import halfwise
from halfwise import _native
from support.models import model, node
from support.paths import EXAMPLES

CAT = Image.open(EXAMPLES / "cat.jpg").resize((96, 64))


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Run a model that yields its input. Return that or, on failure, the message."""
    monkeypatch.chdir(tmp_path)

    def run(declared, *arguments):
        graph = f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}"
        onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {graph}'), "m.onnx")
        status = _native.main(["halfwise", "run", "m.onnx", *arguments, "-o", "y.npz", "--json"])
        output, message = capfd.readouterr()
        assert (status, message.count("\n")) in [(0, 0), (2, 1)]
        return message if status else json.loads(output) and np.load("y.npz")["y"]

    return run


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def turned(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return saved(CAT, kind, exif=exif)


def with_exif_after_the_pixels(png):
    start = png.index(b"eXIf") - 4
    end = start + 12 + int.from_bytes(png[start : start + 4], "big")
    return png[:start] + png[end:-12] + png[start:end] + png[-12:]


def with_exif_heading(webp):
    body, exif = webp[8:].split(b"EXIF")
    body += b"EXIF" + (int.from_bytes(exif[:4], "little") + 6).to_bytes(4, "little") + b"Exif\0\0" + exif[4:]
    return b"RIFF" + len(body).to_bytes(4, "little") + body


def with_alpha(mode):
    image = CAT.convert(mode)
    image.putalpha(Image.linear_gradient("L").resize(CAT.size))
    return image


PHOTOS = {
    "grey.jpg": saved(CAT.convert("L"), "JPEG"),
    "grey.png": saved(CAT.convert("L"), "PNG"),
    "bilevel.png": saved(CAT.convert("1"), "PNG"),
    "palette.png": saved(CAT.quantize(200), "PNG"),
    "palette4.png": saved(CAT.quantize(16), "PNG", bits=4, transparency=3),
    "palette.gif": saved(CAT.quantize(200), "GIF"),
    "palette.bmp": saved(CAT.quantize(200), "BMP"),
    "alpha.png": saved(with_alpha("RGB"), "PNG"),
    "grey-alpha.png": saved(with_alpha("L"), "PNG"),
    "alpha.webp": saved(with_alpha("RGB"), "WEBP"),
    "cmyk.jpg": saved(CAT.convert("CMYK"), "JPEG"),
    "cmyk-progressive.jpg": saved(CAT.convert("CMYK"), "JPEG", progressive=True),
    "progressive.jpg": saved(CAT, "JPEG", progressive=True),
    "restarts.jpg": saved(CAT, "JPEG", restart_marker_rows=1, subsampling=1),
    "untransformed.jpg": saved(CAT, "JPEG", keep_rgb=True),
    "trailer.jpg": saved(CAT, "JPEG") + b"a phone appends a video here",
    "stereo.jpg": saved(CAT, "MPO", save_all=True, append_images=[ImageOps.invert(CAT)]),
    "lossy.webp": saved(CAT, "WEBP"),
    "lossless.webp": saved(CAT, "WEBP", lossless=True),
    "animated.webp": saved(CAT, "WEBP", save_all=True, append_images=[ImageOps.invert(CAT)]),
    "turned.webp": turned("WEBP", 6),
    "turned-with-heading.webp": with_exif_heading(turned("WEBP", 6)),
    "turned-late.png": with_exif_after_the_pixels(turned("PNG", 6)),
    "turned.png": turned("PNG", 8),
    **{f"turned{orientation}.jpg": turned("JPEG", orientation) for orientation in range(10)},
    "old.jpe": saved(CAT, "JPEG"),
    "UPPER.JPG": saved(CAT, "JPEG"),
    "really-a-png.jpg": saved(CAT, "PNG"),
    "really-a-jpeg.npy": saved(CAT, "JPEG"),
    "猫 é😺.jpeg": saved(CAT, "JPEG"),
}
PIXELS = "uint8[1, 56, 56, 3]"


@pytest.mark.parametrize("name", PHOTOS)
def test_a_photo_is_what_pillow_sees(run, name):
    Path("folder").mkdir()
    Path("folder", name).write_bytes(PHOTOS[name])
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(PHOTOS[name])))
    upright.convert("RGBA").convert("RGB").save("clean.png")
    # Decoders of lossy formats round and interpolate colour each in their own way.
    difference = np.abs(run(PIXELS, "folder").astype(int) - run(PIXELS, "clean.png"))
    assert difference.mean() <= (0 if name.endswith(("png", "gif", "bmp")) else 1)


def test_16_bits_are_scaled_rather_than_clipped(run):
    CAT.convert("L").save("8.png")
    Image.fromarray(np.asarray(CAT.convert("L")).astype(np.uint16) * 257).save("16.png")
    np.testing.assert_array_equal(run(PIXELS, "16.png"), run(PIXELS, "8.png"))


@pytest.mark.parametrize(("kind", "cause"), [("TIFF", "TIFF"), ("AVIF", "AVIF"), ("PDF", "not a JPEG")])
def test_another_format_is_named(run, kind, cause):
    CAT.save("photo", kind)
    assert cause.lower() in run(PIXELS, "photo").lower()


@pytest.mark.parametrize(
    ("start", "cause"),
    [(b"version https://git-lfs.github.com/spec/v1", "Git LFS"), (b"\0\0\0\x18ftypheic\0\0\0\0", "HEIC")],
)
def test_what_is_no_input_is_named(run, start, cause):
    Path("photo.jpg").write_bytes(start)
    assert cause in run(PIXELS, "photo.jpg")


def test_a_photo_can_be_taken_whole(run):
    CAT.resize((56, 56)).save("cat.png")
    np.testing.assert_array_equal(run(PIXELS, "cat.png", "--crop", "1")[0], Image.open("cat.png"))
    assert "from 0.1 to 10" in run(PIXELS, "cat.png", "--crop", "0")


def test_statistics_for_pixels_up_to_255_are_refused(run):
    Image.new("L", (8, 8), 255).save("white.png")
    assert run("float[1, 1, 4, 4]", "white.png", "--mean", "-1", "--std", "4").max() == 0.5
    assert "divide it and the std by 255" in run("float[1, 1, 4, 4]", "white.png", "--mean", "123.7")


def test_the_pixels_are_limited(run):
    CAT.save("cat.png")
    assert run(PIXELS, "cat.png", "--limit", "image_pixels=6144").shape == (1, 56, 56, 3)
    assert "96 × 64 pixels, which is over the limit" in run(PIXELS, "cat.png", "--limit", "image_pixels=6143")
    small = saved(CAT, "JPEG")
    Path("vast.jpg").write_bytes(small.replace(b"\x08\x00\x40\x00\x60", b"\x08\xea\x60\xea\x60"))
    assert "60000 × 60000 pixels, which is over the limit" in run(PIXELS, "vast.jpg")


X = np.arange(24, dtype=np.float32).reshape(4, 2, 3)


def npy(array, version=None):
    return lambda file: np.lib.format.write_array(file, array, version)


ARRAYS = {
    "float64": npy(X.astype(np.float64)),
    "float16": npy(X.astype(np.float16)),
    "Fortran order": npy(np.asfortranarray(X)),
    "big-endian": npy(X.astype(">f4")),
    "all three": npy(np.asfortranarray(X.astype(">f8"))),
    "format 2": npy(X, (2, 0)),
    "format 3": npy(X, (3, 0)),
    "named": lambda file: np.savez(file, x=X),
    "compressed": lambda file: np.savez_compressed(file, x=X),
    "arr_0": lambda file: np.savez(file, X),
}


@pytest.mark.parametrize("batch", ["N", 4, 2, 1])
@pytest.mark.parametrize("save", ARRAYS.values(), ids=ARRAYS)
def test_an_array_is_read_as_saved(run, save, batch):
    with Path("données").open("wb") as file:
        save(file)
    np.testing.assert_array_equal(run(f"float[{batch}, 2, 3]", "données"), X, strict=True)


@pytest.mark.parametrize(
    ("declared", "array", "expected"),
    [
        ("float[N, 2, 3]", X[0], X[:1]),
        ("float[1, 2, 3]", X[0], X[:1]),
        ("float[1, 2, 3]", X[:, None], X),
        ("int64[N]", np.int32([-1, 7]), np.int64([-1, 7])),
        ("int32[N]", np.uint64([7]), np.int32([7])),
        ("bool[N]", np.array([True, False]), np.array([True, False])),
        ("float", np.float64(2), np.float32(2)),
    ],
)
def test_an_array_is_made_to_fit(run, declared, array, expected):
    np.save("x.npy", array)
    np.testing.assert_array_equal(run(declared, "x.npy"), expected, strict=True)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{"x": 1}]), "pickled"),
        (np.zeros(1, [("x", object)]), "pickled"),
        (np.zeros(1, [("a", "f4"), ("b", "f4")]), "does not read"),
        (np.zeros(1, np.complex64), "does not read"),
        (np.int64([1 << 40]), "cannot hold"),
    ],
)
def test_an_array_that_cannot_fit_is_refused(run, array, cause):
    np.save("x.npy", array)
    np.savez("x.npz", x=array)
    assert cause in run("int32[N]", "x.npy")
    assert cause in run("int32[N]", "x.npz")


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda path: torch.save(torch.nn.Linear(2, 2).state_dict(), path), "a PyTorch checkpoint"),
        (lambda path: torch.save({}, path, _use_new_zipfile_serialization=False), "a PyTorch checkpoint"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\r\n"), "a Git LFS pointer"),
        (
            lambda path: path.write_text("\n<!doctype html>\n<title>model</title>", "utf-8-sig"),
            "an HTML page",
        ),
    ],
)
def test_what_is_no_model_is_named(save, cause, tmp_path):
    save(tmp_path / "model.onnx")
    with pytest.raises(halfwise.ModelError, match=cause):
        halfwise.Session(tmp_path / "model.onnx")


def test_a_pointer_in_place_of_external_data_is_named(tmp_path):
    proto = model([node("Add", "x w")], {"x": X}, {"w": np.ones((100, 4, 2, 3), np.float32)})
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    (tmp_path / "weights").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(halfwise.ModelError, match='"weights", which is a Git LFS pointer'):
        halfwise.Session(tmp_path / "model.onnx")


@pytest.mark.parametrize("order", ["C", "F"])
def test_strings_keep_their_order_and_gain_a_batch_axis(run, order):
    strings = np.array([["a", "", "ü\0x"], ["long one", "b", "\U0001f600"]], order=order)
    np.save("x.npy", strings)
    assert run("string[1, 2, 3]", "x.npy").tolist() == [strings.tolist()]
    assert run("string[1, 3]", "x.npy").tolist() == strings.tolist()
