"""Prompts and conversations as the keys of a Shoal request, with their images inline."""

from __future__ import annotations

import base64
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Union
from urllib.parse import unquote, urlparse

from .errors import InputError

Prompt = Union[str, Mapping[str, Any]]
Conversation = Sequence[Mapping[str, Any]]

IMAGE_KEYS = ("image_url", "image_pil", "image", "url", "path")
PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


class Encoder:
    """For one request. The ranks may be on other nodes, so they get each image's bytes and not its path."""

    def __init__(self) -> None:
        self.files: list[str] = []  # for messages

    def prompt(self, prompt: Prompt) -> dict[str, Any]:
        keys: dict[str, Any] = dict(prompt) if isinstance(prompt, Mapping) else {"prompt": prompt}
        media = dict(keys.pop("multi_modal_data", None) or {})
        if "image" in media:
            keys["images"] = media.pop("image")
        if media:
            raise InputError(f"multi_modal_data holds {', '.join(media)}, but only image is supported")
        return {"raw": True, **self._with_images(keys)}

    def conversation(self, messages: Conversation) -> dict[str, Any]:
        return {"messages": [self._message(message) for message in messages]}

    def _with_images(self, keys: Mapping[str, Any]) -> dict[str, Any]:
        encoded = dict(keys)
        for key in encoded.keys() & {"image", "images"}:
            images = encoded[key] if isinstance(encoded[key], (list, tuple)) else [encoded[key]]
            encoded[key] = [self._data_url(image) for image in images if image is not None]
        return encoded

    def _message(self, message: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(message, Mapping):
            raise InputError(f"a message must be a dict with role and content, not {type(message).__name__}")
        encoded = self._with_images(message)
        if isinstance(encoded.get("content"), (list, tuple)):
            encoded["content"] = [self._part(part) for part in encoded["content"]]
        return encoded

    def _part(self, part: Any) -> Any:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        if not isinstance(part, Mapping) or not str(part.get("type", "image")).startswith("image"):
            return part
        for key in IMAGE_KEYS:
            if key in part:
                image = part[key].get("url") if isinstance(part[key], Mapping) else part[key]
                others = {name: value for name, value in part.items() if name not in (key, "type")}
                return {"type": "image_url", "image_url": {"url": self._data_url(image)}, **others}
        return part

    def _data_url(self, image: Any) -> str:
        if isinstance(image, str) and image.startswith("data:"):
            return image
        return "data:;base64," + base64.b64encode(self._bytes(image)).decode()

    def _bytes(self, image: Any) -> bytes:
        if isinstance(image, bytes):
            return image
        if isinstance(image, (str, os.PathLike)):
            return self._read(os.fspath(image))
        if not hasattr(image, "getbands"):
            raise InputError(f"an image must be a path, bytes or a PIL image, not {type(image).__name__}")
        png = io.BytesIO()
        try:
            storable = image if image.mode in PNG_MODES else image.convert("RGB")
            # With its EXIF block, a photo is turned upright as its file would be.
            storable.save(png, "PNG", compress_level=1, exif=image.info.get("exif"))
        except OSError as error:
            raise InputError(f"cannot read a PIL image: {error}") from None
        return png.getvalue()

    def _read(self, name: str) -> bytes:
        if name.startswith(("http://", "https://")):
            raise InputError(f"{name}: Shoal fetches no URL; download the image, and give its path")
        path = unquote(urlparse(name).path) if name.startswith("file://") else name
        try:
            data = Path(path).expanduser().read_bytes()
        except OSError as error:
            raise InputError(f"{path}: cannot read: {error.strerror}") from None
        self.files.append(path)
        return data
