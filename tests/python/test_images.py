"""A picture, however it is stored, gives the reply of the pixels that Pillow shows."""

import base64

import numpy as np
import pytest
from harness import MOLMO, generate
from PIL import ExifTags, Image, ImageOps


@pytest.fixture
def photo():
    noise = np.random.default_rng(1).integers(0, 256, (9, 14, 3), dtype=np.uint8)
    return Image.fromarray(noise).resize((203, 131), Image.Resampling.BICUBIC)


def replies_to(*sources, exit_code=0):
    requests = [
        {"prompt": "Look.", "images": [str(source)], "max_tokens": 1, "top_logprobs": 5} for source in sources
    ]
    return generate(MOLMO, requests, "--max-num-seqs", 1, exit_code=exit_code)


def assert_read_as_shown(path):
    shown = ImageOps.exif_transpose(Image.open(path)).convert("RGBA")
    plain = Image.alpha_composite(Image.new("RGBA", shown.size, "white"), shown).convert("RGB")
    Image.fromarray(np.array(plain)).save(path.with_name("plain.png"))
    stored, expected = replies_to(path, path.with_name("plain.png"))
    np.testing.assert_allclose(stored["top_logprobs"], expected["top_logprobs"], atol=1e-3)


@pytest.mark.parametrize(
    ("mode", "options"),
    [("RGB", {}), ("RGB", {"subsampling": 0}), ("RGB", {"progressive": True}), ("L", {}), ("CMYK", {})],
)
def test_jpeg(tmp_path, photo, mode, options):
    photo.convert(mode).save(tmp_path / "misnamed.png", "JPEG", **options)
    assert_read_as_shown(tmp_path / "misnamed.png")


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA"])
def test_png(tmp_path, photo, mode):
    picture = photo.convert(mode)
    if "A" in mode:
        picture.putalpha(photo.getchannel("R"))
    picture.save(tmp_path / "picture.png", **({"transparency": 0} if mode == "P" else {}))
    assert_read_as_shown(tmp_path / "picture.png")


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_orientation(tmp_path, photo, suffix, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    photo.save(tmp_path / f"turned.{suffix}", exif=exif)
    assert_read_as_shown(tmp_path / f"turned.{suffix}")


def test_data_url(tmp_path, photo):
    photo.save(tmp_path / "photo.jpg")
    url = "data:image/jpeg;base64," + base64.b64encode((tmp_path / "photo.jpg").read_bytes()).decode()
    from_file, from_url = replies_to(tmp_path / "photo.jpg", url)
    assert from_file["top_logprobs"] == from_url["top_logprobs"]


def test_extreme_shapes(tmp_path):
    sizes = [(1, 1), (5000, 1), (1, 5000), (56, 56), (57, 3000)]
    for index, size in enumerate(sizes):
        Image.new("RGB", size, "teal").save(tmp_path / f"{index}.png")
    assert all(result["token_ids"] for result in replies_to(*tmp_path.iterdir()))


@pytest.mark.parametrize(
    ("suffix", "kept", "cause"),
    [("jpg", 0.6, "damaged JPEG"), ("png", 0.6, "cut short"), ("png", 0, "empty"), ("gif", 1, "GIF is not")],
)
def test_unreadable(tmp_path, photo, suffix, kept, cause):
    path = tmp_path / f"bad.{suffix}"
    photo.save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    [result] = replies_to(path, exit_code=1)
    assert str(path) in result["error"]
    assert cause in result["error"]
