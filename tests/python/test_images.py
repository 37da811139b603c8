"""An image, however it is stored, gives the output of the pixels that Pillow shows."""

import base64
import struct
import zlib

import numpy as np
import pytest
from evaluations import evaluate
from harness import MOLMO, command, from_lines, generate, shoal
from PIL import ExifTags, Image, ImageOps, PngImagePlugin


@pytest.fixture
def photo():
    noise = np.random.default_rng(1).integers(0, 256, (9, 14, 3), dtype=np.uint8)
    return Image.fromarray(noise).resize((203, 131), Image.Resampling.BICUBIC)


def outputs_to(*sources, exit_code=0):
    requests = [
        {"prompt": "Look.", "images": [str(source)], "max_tokens": 1, "top_logprobs": 5} for source in sources
    ]
    return generate(MOLMO, requests, "--max-num-seqs", 1, exit_code=exit_code)


def assert_read_as(path, image):
    shown = image.convert("RGBA")
    plain = Image.alpha_composite(Image.new("RGBA", shown.size, "white"), shown).convert("RGB")
    Image.fromarray(np.array(plain)).save(path.with_name("plain.png"))
    stored, expected = outputs_to(path, path.with_name("plain.png"))
    np.testing.assert_allclose(stored["top_logprobs"], expected["top_logprobs"], atol=1e-3)


def assert_read_as_shown(path):
    assert_read_as(path, ImageOps.exif_transpose(Image.open(path)))


def in_mode(photo, mode):
    image = photo.convert(mode)
    if "A" in mode:
        image.putalpha(photo.getchannel("R"))
    return image


def exif_with(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


@pytest.mark.parametrize(
    ("mode", "options"),
    [("RGB", {}), ("RGB", {"subsampling": 0}), ("RGB", {"progressive": True}), ("L", {}), ("CMYK", {})],
)
def test_jpeg(tmp_path, photo, mode, options):
    photo.convert(mode).save(tmp_path / "misnamed.png", "JPEG", **options)
    assert_read_as_shown(tmp_path / "misnamed.png")


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA"])
def test_png(tmp_path, photo, mode):
    in_mode(photo, mode).save(tmp_path / "picture.png")
    assert_read_as_shown(tmp_path / "picture.png")


@pytest.mark.parametrize(
    ("mode", "hidden"), [("P", 0), ("P", bytes(range(200))), ("L", 0), ("RGB", (0, 0, 0))]
)
def test_trns(tmp_path, photo, mode, hidden):
    photo.paste((0, 0, 0), (0, 0, 100, 60))
    photo.convert(mode).save(tmp_path / "picture.png", transparency=hidden)
    assert_read_as_shown(tmp_path / "picture.png")


@pytest.mark.parametrize(("mode", "color_type"), [("L", 0), ("RGB", 2), ("LA", 4), ("RGBA", 6)])
def test_an_interlaced_png_of_16_bits(tmp_path, photo, mode, color_type):
    """Pillow writes neither."""
    image = in_mode(photo, mode)
    samples = (np.array(image).astype(np.uint16) * 257).astype(">u2")
    adam7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]
    rows = b"".join(b"\0" + row.tobytes() for x, y, dx, dy in adam7 for row in samples[y::dy, x::dx])
    header = struct.pack(">IIBBBBB", *image.size, 16, color_type, 0, 0, 1)
    chunks = png_chunk(b"IHDR", header) + png_chunk(b"IDAT", zlib.compress(rows)) + png_chunk(b"IEND", b"")
    (tmp_path / "deep.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    assert_read_as(tmp_path / "deep.png", image)


@pytest.mark.parametrize("lossless", [False, True])
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_webp(tmp_path, photo, mode, lossless):
    in_mode(photo, mode).save(tmp_path / "misnamed.jpg", "WEBP", lossless=lossless)
    assert_read_as_shown(tmp_path / "misnamed.jpg")


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("1", {"compression": "group4"}),
        ("L", {"compression": "packbits"}),
        ("LA", {}),
        ("P", {"compression": "tiff_lzw"}),
        ("RGB", {"compression": "jpeg"}),
        ("RGB", {"big_tiff": True}),
        ("RGBA", {"compression": "tiff_adobe_deflate"}),
        ("CMYK", {}),
    ],
)
def test_tiff(tmp_path, photo, mode, options):
    in_mode(photo, mode).save(tmp_path / "scan", "TIFF", **options)
    assert_read_as_shown(tmp_path / "scan")


def test_a_tiff_of_16_bits(tmp_path, photo):
    Image.fromarray(np.array(photo.convert("L")).astype(np.uint16) * 257).save(tmp_path / "deep.tif")
    assert_read_as(tmp_path / "deep.tif", photo.convert("L"))


def test_each_page_of_a_tiff_is_an_image(tmp_path, photo):
    pages = [photo, photo.rotate(90, expand=True), photo.convert("L")]
    scan = tmp_path / "scans/scan.tif"
    scan.parent.mkdir()
    photo.save(scan, save_all=True, append_images=pages[1:])
    for index, page in enumerate(pages):
        page.save(tmp_path / f"{index}.png")
    expected = [result["top_logprobs"] for result in outputs_to(*sorted(tmp_path.glob("*.png")))]

    whole, beyond, second = outputs_to(scan, f"{scan}#page=4", f"{scan}#page=2", exit_code=1)
    assert f"{scan}: has 3 pages; choose one by adding #page=1" in whole["error"]
    assert "its pages are 1 to 3" in beyond["error"]
    assert second["top_logprobs"] == expected[1]

    flags = ["--prompt", "Look.", "--max-tokens", 1, "--top-logprobs", 5, "--precision", "f32"]
    results = from_lines(shoal("generate", "--model", MOLMO, "--input", scan.parent, *flags).stdout)
    assert [result["id"] for result in results] == [f"scan.tif#page={page}" for page in (1, 2, 3)]
    np.testing.assert_allclose([result["top_logprobs"] for result in results], expected, atol=1e-4)


def test_a_scan_that_is_replaced_is_read_again(start, tmp_path, photo):
    scan = tmp_path / "scan.tif"
    job = start(*command("generate", "--model", MOLMO, "--input", "-", "--precision", "f32"))
    for answered, page in enumerate([photo, ImageOps.mirror(photo)]):
        photo.save(scan, save_all=True, append_images=[page])
        job.send([{"prompt": "Look.", "images": [f"{scan}#page=2"], "max_tokens": 1, "top_logprobs": 5}])
        job.wait_until(lambda answered=answered: len(job.results) > answered)
    [expected] = outputs_to(f"{scan}#page=2")
    before, after = job.finish().results
    assert before["top_logprobs"] != after["top_logprobs"]
    np.testing.assert_allclose(after["top_logprobs"], expected["top_logprobs"], atol=1e-4)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_orientation(tmp_path, photo, suffix, orientation):
    photo.save(tmp_path / f"turned.{suffix}", exif=exif_with(orientation))
    assert_read_as_shown(tmp_path / f"turned.{suffix}")


def test_orientation_as_imagemagick_stores_it_in_a_png(tmp_path, photo):
    block = exif_with(6).tobytes()
    texts = PngImagePlugin.PngInfo()
    texts.add_text("Raw profile type exif", f"\nexif\n{len(block):8}\n{block.hex(chr(10), -18)}\n", zip=True)
    photo.save(tmp_path / "turned.png", pnginfo=texts)
    assert_read_as(tmp_path / "turned.png", photo.rotate(-90, expand=True))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("block", [b"junk", b"MM\0*\xff\xff\xff\xf0", b"II*\0\x08\0\0\0\xff\xff\x12\x01\x03"])
def test_a_broken_exif_block_is_ignored(tmp_path, photo, suffix, block):
    photo.save(tmp_path / f"clean.{suffix}")
    photo.save(tmp_path / f"broken.{suffix}", exif=b"Exif\0\0" + block)
    assert_read_as(tmp_path / f"broken.{suffix}", Image.open(tmp_path / f"clean.{suffix}"))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_files_data_urls_and_data_sets_agree(tmp_path, photo, suffix):
    path = tmp_path / f"a phôto.{suffix}"
    photo.save(path, exif=exif_with(6))
    digits = base64.b64encode(path.read_bytes()).decode()
    from_file, from_url = outputs_to(path, "data:image/jpeg;base64," + digits)
    assert from_file["top_logprobs"] == from_url["top_logprobs"]
    items = [{"prompt": "Look.", "image": image} for image in (path.name, digits)]
    _, predictions = evaluate(tmp_path, MOLMO, items, None, "--max-tokens", 1, "--top-logprobs", 5)
    for prediction in predictions:
        np.testing.assert_allclose(prediction["top_logprobs"], from_file["top_logprobs"], atol=1e-4)


def test_an_animated_webp_is_refused(tmp_path, photo):
    photo.save(tmp_path / "film.webp", save_all=True, append_images=[photo.rotate(5)])
    assert "animated WebP" in outputs_to(tmp_path / "film.webp", exit_code=1)[0]["error"]


def test_extreme_shapes(tmp_path):
    sizes = [(1, 1), (5000, 1), (1, 5000), (56, 56), (57, 3000)]
    for index, size in enumerate(sizes):
        Image.new("RGB", size, "teal").save(tmp_path / f"{index}.png")
    assert all(result["token_ids"] for result in outputs_to(*tmp_path.iterdir()))


@pytest.mark.parametrize(
    ("suffix", "kept", "cause"),
    [
        ("jpg", 0.6, "damaged JPEG"),
        ("png", 0.6, "cut short"),
        ("png", 0, "empty"),
        ("webp", 0.6, "damaged WebP"),
        ("tif", 0.6, "damaged TIFF"),
        ("gif", 1, "GIF is not"),
        ("bmp", 1, "BMP is not"),
        ("avif", 1, "AVIF is not"),
        ("jp2", 1, "JPEG 2000 is not"),
        ("pdf", 1, "PDF is not"),
    ],
)
def test_unreadable(tmp_path, photo, suffix, kept, cause):
    path = tmp_path / f"bad.{suffix}"
    photo.save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    [result] = outputs_to(path, exit_code=1)
    assert str(path) in result["error"]
    assert cause in result["error"]
