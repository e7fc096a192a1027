"""Turns an image file into a model's input."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tosaport.errors import ModelError
from tosaport.ir import Array, Port

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGE_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_SIZE = re.compile(r"([1-9]\d{0,3})(?:[xX,]([1-9]\d{0,3}))?")


@dataclass(frozen=True)
class ImageOptions:
    """An input is (pixel - mean) / std, with pixels from 0 to 255 and channels in the model's order.

    `resize` is "stretch", "crop" (the middle), "pad" (with black), "none", or a size to scale to before
    the middle is cropped: "256" for the shorter side, or "WIDTHxHEIGHT".
    """

    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    bgr: bool = False
    resize: str = "stretch"

    def __post_init__(self) -> None:
        if self.resize not in ("stretch", "crop", "pad", "none") and not _SIZE.fullmatch(self.resize):
            raise ModelError(f'--resize takes stretch, crop, pad, none or a size; found "{self.resize}"')
        if not np.isfinite([*self.mean, *self.std]).all() or 0 in self.std:
            raise ModelError(
                f"--mean and --std must be finite, and --std not 0; found {self.mean}, {self.std}"
            )


class ImageLayout(NamedTuple):
    height: int
    width: int
    channels: int
    channels_first: bool


def image_layout(port: Port) -> ImageLayout | None:
    """How the port holds one image, if its shape allows that."""
    shape = port.shape
    if len(shape) == 4 and shape[0] == 1:
        shape = shape[1:]
    if len(shape) == 2 and shape[0] == 1:  # a square, flattened
        side = math.isqrt(max(shape[1], 0))
        return ImageLayout(side, side, 1, channels_first=False) if side**2 == shape[1] else None
    if len(shape) == 2:
        shape = (*shape, 1)
    if len(shape) != 3:
        return None
    if shape[2] in _MODES and not (shape[2] == 4 and shape[0] == 3):
        return ImageLayout(shape[0], shape[1], shape[2], channels_first=False)
    return ImageLayout(shape[1], shape[2], shape[0], channels_first=True) if shape[0] in _MODES else None


def read_image(path: Path, port: Port, options: ImageOptions) -> Array:
    """Real values in the port's shape. An 8-bit port with no mean or std gets the pixels as stored values."""
    layout = image_layout(port)
    if layout is None:
        raise ModelError(f'{path} is an image, and input "{port.name}" of shape {port.shape} cannot hold one')
    pixels = np.atleast_3d(np.asarray(_fitted(path, _opened(path, layout), layout, options.resize)))
    if options.bgr and layout.channels > 1:
        pixels = pixels[..., [2, 1, 0, 3][: layout.channels]]
    if options.mean or options.std or port.dtype not in (np.uint8, np.int8):
        mean = _per_channel("--mean", options.mean or (0,), layout)
        values = (pixels - mean) / _per_channel("--std", options.std or (1,), layout)
    else:
        values = (pixels.astype(np.int16) + np.iinfo(port.dtype).min).astype(port.dtype)
    return np.asarray(values.transpose(2, 0, 1) if layout.channels_first else values).reshape(port.shape)


def _opened(path: Path, layout: ImageLayout) -> Image:
    from PIL import Image, ImageOps

    try:
        with Image.open(path, formats=["BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP"]) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I;16"):  # converting would clip at 255
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return image.convert(_MODES[layout.channels])
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ModelError(f"cannot read the image {path}: {error}") from None


def _fitted(path: Path, image: Image, layout: ImageLayout, resize: str) -> Image:
    from PIL import ImageOps
    from PIL.Image import Resampling

    size = (layout.width, layout.height)
    if resize == "stretch":
        return image.resize(size, Resampling.BILINEAR)
    if resize in ("crop", "pad"):
        return (ImageOps.fit if resize == "crop" else ImageOps.pad)(image, size, Resampling.BILINEAR)
    if asked := _SIZE.fullmatch(resize):
        width, height = int(asked[1]), int(asked[2] or asked[1])
        scale = image.resize if asked[2] else lambda *arguments: ImageOps.cover(image, *arguments)
        image = scale((width, height), Resampling.BILINEAR)
        left, top = (image.width - layout.width) // 2, (image.height - layout.height) // 2
        if left >= 0 and top >= 0:
            image = image.crop((left, top, left + layout.width, top + layout.height))
    if image.size != size:
        raise ModelError(
            f"{path} is {image.width}x{image.height} with --resize {resize}, "
            f"and the model takes {layout.width}x{layout.height}"
        )
    return image


def _per_channel(flag: str, values: tuple[float, ...], layout: ImageLayout) -> Array:
    if len(values) not in (1, layout.channels):
        raise ModelError(f"{flag} takes 1 or {layout.channels} values for this model; found {len(values)}")
    return np.array(values, np.float32)
