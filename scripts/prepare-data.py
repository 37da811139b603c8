#!/usr/bin/env python3
"""Turns a data set's Parquet files into OUTPUT/data.jsonl and OUTPUT/images/, for `shoal eval`.

`shoal fetch` runs it for a task. Run it where the Hub can be reached, such as on a login node. Images become
files, each stored once. Other columns keep their names.
"""

from __future__ import annotations

import argparse
import hashlib
import http.client
import io
import json
import math
import re
import string
import sys
import urllib.request
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

try:
    import huggingface_hub
    import pyarrow
    import pyarrow.parquet
    from PIL import Image, ImageOps
except ImportError as error:
    print(f"{error}; run: pip install -r {Path(__file__).parent}/requirements/data.txt", file=sys.stderr)
    sys.exit(2)

Row = dict[str, Any]
SIGNATURES = {rb"\xff\xd8\xff": ".jpg", rb"\x89PNG": ".png", rb"(?s)RIFF....WEBP": ".webp"}


class DataError(Exception):
    pass


def part_of(name: str) -> tuple[str, ...]:
    """The subset and split: ("DocVQA", "test") for DocVQA/test-00000-of-00006.parquet."""
    path = PurePath(name)
    split = re.sub(r"(^|-)\d+(-of-\d+.*)?$", "", path.stem)
    return tuple(word for word in (*path.parent.parts, split) if word)


def choose_files(names: list[str], options: argparse.Namespace) -> list[str]:
    names = sorted(name for name in names if name.endswith(".parquet"))
    if not names:
        raise DataError(
            f"{options.source}: has no Parquet files; on the Hub, try --revision refs/convert/parquet"
        )
    wanted = {options.subset, options.split} - {None}
    chosen = [name for name in names if wanted <= set(part_of(name))]
    # With all subsets, only the splits must agree.
    if len({part_of(name)[-1 if options.all_subsets else 0 :] for name in chosen}) != 1:
        parts = ", ".join(sorted({"/".join(part_of(name)) for name in chosen or names}))
        raise DataError(f"{options.source}: --subset and --split must choose one of: {parts}")
    return chosen


def find_files(options: argparse.Namespace) -> Iterator[Path]:
    """Each is downloaded only when it is reached."""
    source = Path(options.source)
    if source.is_file():
        yield source
    elif source.is_dir():
        names = [str(path.relative_to(source)) for path in source.rglob("*.parquet")]
        yield from (source / name for name in choose_files(names, options))
    else:
        where = {"repo_type": "dataset", "revision": options.revision}
        try:
            for name in choose_files(huggingface_hub.list_repo_files(options.source, **where), options):
                yield Path(huggingface_hub.hf_hub_download(options.source, name, **where))
        except DataError:
            raise
        except Exception as error:  # the client raises those of whichever HTTP library it uses
            cause = str(error).partition("\n")[0]
            raise DataError(
                f"{source}: is no file or folder, and the Hub does not give it: {cause}"
            ) from error


def read_rows(options: argparse.Namespace) -> Iterator[tuple[str, Row]]:
    """Each with its place."""
    for path in find_files(options):
        try:
            batches = pyarrow.parquet.ParquetFile(path).iter_batches(batch_size=8)
            subset = {"subset": path.parent.name} if options.all_subsets else {}
            for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), start=1):
                yield f"{path} row {number}", subset | row
        except pyarrow.ArrowException as error:
            raise DataError(f"{path}: cannot be read as Parquet: {error}") from error


def as_png(image: Any) -> bytes:
    stream = io.BytesIO()
    image.save(stream, "PNG")
    return stream.getvalue()


def image_bytes(value: Any) -> bytes | None:
    """The Hub stores an image as its file's bytes and name."""
    stored = value.get("bytes") if isinstance(value, dict) else value
    return stored if isinstance(stored, bytes) else None


def without_nan(value: Any) -> Any:
    if isinstance(value, list):
        return [without_nan(item) for item in value]
    if isinstance(value, dict):
        return {key: without_nan(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Converter:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._folder: Path = options.output
        (self._folder / "images").mkdir(parents=True, exist_ok=True)

    def _store(self, data: bytes) -> str:
        suffix = next((suffix for start, suffix in SIGNATURES.items() if re.match(start, data)), None)
        if suffix is None:
            data, suffix = (
                as_png(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGBA")),
                ".png",
            )
        name = f"images/{hashlib.sha256(data).hexdigest()[:32]}{suffix}"
        path = self._folder / name
        if not path.exists() or path.stat().st_size != len(data):
            path.write_bytes(data)
        return name

    def _store_mask(self, mask: Any) -> str:
        if data := image_bytes(mask):
            return self._store(data)
        pixels = bytes(255 if value else 0 for row in mask for value in row)
        return self._store(as_png(Image.frombytes("L", (len(mask[0]), len(mask)), pixels)))

    def download(self, row: Row) -> bool:
        """Whether the row's image is still there, unchanged."""
        url = row[self._options.url_column]
        if not str(url).startswith(("http://", "https://")):
            return False
        try:
            with urllib.request.urlopen(url, timeout=30) as response:
                data = response.read()
            Image.open(io.BytesIO(data))
        except (OSError, ValueError, http.client.HTTPException):
            return False
        row["image"] = data
        return row.get("image_sha256") in (None, hashlib.sha256(data).hexdigest())

    def convert(self, row: Row) -> Row:
        item: Row = {"images": []}
        for column, value in row.items():
            values = value if isinstance(value, list) else [value]
            images = [data for data in map(image_bytes, values) if data]
            if column in ("mask", "masks") and value is not None:
                is_one = column == "mask"
                item["masks"] = [self._store_mask(mask) for mask in ([value] if is_one else value)]
            elif images:
                item["images"] += [self._store(data) for data in images]
            elif column in ("answer", "answers") and all(it in (None, "") for it in values):
                continue  # a test split
            elif value is not None:
                item[column] = without_nan(value)
        if self._options.answer_is_index and "answer" in item:
            item["answer"] = dict(enumerate(string.ascii_uppercase))[int(item["answer"])]
        if self._options.percent_points:
            width, height = ImageOps.exif_transpose(Image.open(self._folder / item["images"][0])).size
            pairs = [(it["x"], it["y"]) if isinstance(it, dict) else it for it in item["points"]]
            item["points"] = [[x * width / 100, y * height / 100] for x, y in pairs]
        return {column: value for column, value in item.items() if value or column != "images"}


def prepare(options: argparse.Namespace) -> None:
    converter = Converter(options)
    partial = options.output / "data.jsonl.partial"
    count = lost = 0
    with partial.open("w", encoding="utf-8") as lines:
        for place, row in read_rows(options):
            try:
                if options.url_column and not converter.download(row):
                    lost += 1
                    continue
                lines.write(json.dumps(converter.convert(row), ensure_ascii=False, default=str) + "\n")
            except (LookupError, OSError, TypeError, ValueError) as error:
                raise DataError(f"{place}: {type(error).__name__}: {error}") from error
            count += 1
            if count == options.limit:
                break
    if count == 0:
        raise DataError(
            f"{options.source}: gave no item"
            + (f"; all {lost} images are gone or out of reach" if lost else "")
        )
    partial.replace(options.output / "data.jsonl")
    gone = f"; left out {lost} whose images are gone or changed" if lost else ""
    print(f"wrote {count} items to {options.output / 'data.jsonl'}{gone}", file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="example: %(prog)s lmms-lab/ChartQA --split test --output chartqa"
    )
    parser.add_argument("source", help="org/name on the Hub, a folder of Parquet files, or one file")
    parser.add_argument("--output", type=Path, required=True, metavar="DIR")
    parser.add_argument("--subset", help="needed if there are several")
    parser.add_argument(
        "--all-subsets", action="store_true", help="join them, and name each row's in `subset`"
    )
    parser.add_argument("--split", help="needed if there are several")
    parser.add_argument("--revision", help="a branch or commit on the Hub")
    parser.add_argument("--limit", type=int, metavar="N", help="only the first N items")
    parser.add_argument("--url-column", metavar="NAME", help="download the images that this column links to")
    parser.add_argument(
        "--answer-is-index", action="store_true", help="turn answers 0, 1, ... into A, B, ..."
    )
    parser.add_argument(
        "--percent-points", action="store_true", help="turn points from percentages into pixels"
    )
    try:
        prepare(parser.parse_args())
    except (DataError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
