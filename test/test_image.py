"""The image backend, against what Pillow makes of the same files."""

import base64
import io
import json
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from commands import run
from repository import parameters, write

WIDTH, HEIGHT = 60, 40
FILTERS = {"lanczos": Image.LANCZOS, "bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC}


def model(processor=None, **values):
    files = {"config.pbtxt": 'backend: "image"\n' + parameters(**values), "1": None}
    if processor:  # As Notepad saves it.
        text = json.dumps(processor, indent=1).replace("\n", "\r\n")
        files["1/preprocessor_config.json"] = "\ufeff" + text
    return files


def samples(**values):
    """It gives what np.asarray gives of a picture."""
    return model(scale=1, layout="hwc", **values)


MODELS = {
    "same": samples(width=WIDTH, height=HEIGHT),
    "crop": samples(width=16, height=16, resize="crop", crop_fraction=0.8),
    "letterbox": samples(width=30, height=30, resize="letterbox"),
    "small": samples(width=4, height=4, max_pixels=WIDTH * HEIGHT - 1),
    "caffe": model(width=WIDTH, height=HEIGHT, scale=1, mean="123, 117, 104", channels="bgr"),
    "resnet": model(
        {
            "feature_extractor_type": "ConvNextFeatureExtractor",
            "size": 16,
            "crop_pct": 0.8,
            "image_mean": [0.485, 0.456, 0.406],
            "image_std": [0.229, 0.224, 0.225],
        }
    ),
} | {name: samples(width=25, height=17, interpolation=name) for name in FILTERS}


def scene():
    """Smooth, so that lossy formats keep it, and unlike any of its mirror images."""
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    return Image.fromarray(np.uint8(np.dstack([4 * x, 6 * y, 230 - 2 * x - 2 * y])))


def noise():
    return Image.fromarray(np.random.default_rng(0).integers(64, 192, (HEIGHT, WIDTH, 3), np.uint8))


def saved(picture, kind="PNG", **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def column(*files):
    return {"image": np.array([[file] for file in files], object)}


def pixels(server, name, file):
    return np.array(server.infer(name, column(file))["pixel_values"][0])


def assert_alike(got, picture, within=1.0):
    np.testing.assert_allclose(got, np.asarray(picture, float), atol=within, rtol=0)


@pytest.mark.parametrize(
    ("kind", "mode", "options", "within"),
    [
        ("PNG", "RGB", {}, 0),
        ("PNG", "L", {}, 0),
        ("PNG", "P", {}, 0),
        ("PNG", "1", {}, 0),
        ("WEBP", "RGB", {"lossless": True}, 0),
        # Decoders spread the coarser colour samples in their own ways.
        ("WEBP", "RGB", {}, 10),
        ("JPEG", "RGB", {}, 10),
        ("JPEG", "RGB", {"progressive": True, "subsampling": 0}, 3),
        ("JPEG", "L", {}, 1),
        ("JPEG", "CMYK", {}, 3),
    ],
)
def test_each_kind_of_file_gives_its_colours(server, kind, mode, options, within):
    file = saved(scene().convert(mode), kind, **options)
    assert_alike(pixels(server, "same", file), Image.open(io.BytesIO(file)).convert("RGB"), within)


@pytest.mark.parametrize("kind", ["PNG", "WEBP"])
def test_white_shows_through_what_is_transparent(server, kind):
    picture = scene()
    picture.putalpha(Image.linear_gradient("L").resize(picture.size))
    expected = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    got = pixels(server, "same", saved(picture, kind, lossless=True))
    assert_alike(got, expected.convert("RGB"))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_picture_gives_the_same_as_an_upright_one(server, kind, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    file = saved(scene(), kind, exif=exif, lossless=True, subsampling=0)
    upright = saved(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
    for name in ("crop", "letterbox"):
        outputs = server.infer(name, column(file, upright))
        assert_alike(*outputs["pixel_values"], within=3)
        assert outputs["placement"][0] == outputs["placement"][1]


@pytest.mark.parametrize("name", FILTERS)
def test_resizing_agrees_with_pillow(server, name):
    expected = noise().resize((25, 17), FILTERS[name])
    assert_alike(pixels(server, name, saved(noise())), expected, 2)


def test_a_crop_keeps_the_centre(server):
    expected = noise().resize((30, 20), Image.BILINEAR).crop((7, 2, 23, 18))
    assert_alike(pixels(server, "crop", saved(noise())), expected, 2)


def test_a_letterbox_says_where_it_put_the_picture(server):
    expected = Image.new("RGB", (30, 30), (114, 114, 114))
    expected.paste(noise().resize((30, 20), Image.BILINEAR), (0, 5))
    outputs = server.infer("letterbox", column(saved(noise())))
    assert_alike(outputs["pixel_values"][0], expected, 2)
    assert outputs["placement"] == [[0.5, 0.5, 0, 5]]


def test_the_mean_is_for_red_green_and_blue_in_either_order(server):
    expected = (np.asarray(noise()) - [123.0, 117, 104]).transpose(2, 0, 1)[::-1]
    assert_alike(pixels(server, "caffe", saved(noise())), expected, 0)


def test_a_processors_file_gives_every_step(server):
    cropped = noise().resize((30, 20), Image.BICUBIC).crop((7, 2, 23, 18))
    expected = (np.asarray(cropped) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    assert_alike(pixels(server, "resnet", saved(noise())), expected.transpose(2, 0, 1), 0.04)


@pytest.mark.parametrize("prefix", ["", "data:image/png;base64,"])
def test_json_carries_a_picture_as_base64(server, prefix):
    text = prefix + base64.b64encode(saved(noise())).decode()
    tensor = {"name": "image", "datatype": "BYTES", "shape": [1, 1], "data": [text]}
    answer = server.post("/v2/models/same/infer", {"inputs": [tensor]}).json()
    assert answer["outputs"][0]["data"] == np.ravel(noise()).tolist()


def claiming(width, height):
    """A PNG file whose header gives this size."""
    file = saved(scene())
    header = b"IHDR" + struct.pack(">II", width, height) + file[24:29]
    return file[:12] + header + struct.pack(">I", zlib.crc32(header)) + file[33:]


@pytest.mark.parametrize(
    ("name", "file", "message"),
    [
        ("same", b"", "it is empty"),
        ("same", saved(scene(), "GIF"), "expected a JPEG, PNG or WebP file"),
        ("same", saved(noise(), "JPEG")[:-200], "not a readable jpeg file"),
        ("same", claiming(20_000, 20_000), "it has 20000 by 20000 pixels"),
        ("same", claiming(40_000, 1), "at most 32768 a side"),
        ("small", saved(scene()), "expected 1 to 2399 pixels"),
    ],
    ids=["empty", "gif", "cut", "vast", "long", "limited"],
)
def test_a_bad_picture_is_refused_by_its_number(server, name, file, message):
    error = server.submit(name, column(saved(scene().resize((8, 8))), file)).exception()
    assert error.code().name == "INVALID_ARGUMENT"
    assert "picture 1: " in error.details() and message in error.details()


def test_decoding_counts_against_the_memory_budget(launch):
    server = launch({"same": MODELS["same"]}, f"--max-request-memory={64 << 20}")
    error = server.submit("same", column(saved(Image.new("L", (6000, 6000))))).exception()
    assert "--max-request-memory" in error.details()
    assert_alike(pixels(server, "same", saved(noise())), noise(), 0)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (model(), "write both of the parameters width and height"),
        (samples(width=4, height=4, resize="fit"), "expected one of stretch, crop, letterbox"),
        (samples(width=4, height=4, crop_fraction=0.5), 'resize to be "crop"'),
        (samples(width=4, height=4, std="1, 0, 1"), "other than 0"),
        (samples(width=4, height=4, colour="red"), "no such parameter"),
        (model({"image_processor_type": "DetrImageProcessor"}), "Detr is not supported"),
    ],
)
def test_a_recipe_that_cannot_be_followed_is_refused(tmp_path, files, message):
    write(tmp_path / "pictures", files)
    result = run("check", tmp_path)
    assert result.returncode == 1 and message in result.stdout + result.stderr
