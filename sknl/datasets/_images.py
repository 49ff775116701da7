"""Loading of images from one directory per class."""

import glob
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import joblib
import numpy as np
from PIL import Image, ImageOps

from sknl._core.parameters import COUNT, validate_parameter

# Pillow also registers video, PDF and data formats, which are not class images. It may
# lack a decoder for the last three suffixes; such a file is reported, not skipped.
_IMAGE_SUFFIXES = {".apng", ".bmp", ".dib", ".gif", ".j2k", ".jfif", ".jp2", ".jpe"}
_IMAGE_SUFFIXES |= {".jpeg", ".jpg", ".mpo", ".pbm", ".pcx", ".pgm", ".png", ".pnm"}
_IMAGE_SUFFIXES |= {".ppm", ".tga", ".tif", ".tiff", ".webp", ".avif", ".heic", ".heif"}
_DECODE_ERRORS = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
_TIFF_SUBFILE_TYPE_TAG = 254
_PIXEL_MAX_16_BIT = 65535


def load_image_folder(
    path: str | os.PathLike[str], size: int = 128
) -> tuple[np.ndarray, np.ndarray]:
    """Load images from one directory per class.

    Every image is rotated by its EXIF tag, composited on white if it is transparent,
    converted to RGB and resized to a square. A file with several pages or frames gives
    one image for each. Hidden files and other file types are skipped.

    Parameters
    ----------
    path : str or path
        The parent of the class directories, which may have subdirectories.
    size : int, default=128
        The height and width of the result.

    Returns
    -------
    X : ndarray of shape (n, 3, size, size)
        The images, sorted by path, with white at 255. The dtype is uint8, or float32
        if a file has more than 8 bits, whose levels are then kept as fractions.
    y : ndarray of shape (n,)
        The name of each image's class directory.

    Raises
    ------
    ValueError
        If an image cannot be read. The message names the file.

    See Also
    --------
    sknl.HBFNClassifier : Classify images with a pretrained backbone.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from PIL import Image
    >>> from sknl.datasets import load_image_folder
    >>> with tempfile.TemporaryDirectory() as root:
    ...     pathlib.Path(root, "cat").mkdir()
    ...     Image.new("RGB", (40, 30)).save(f"{root}/cat/1.png")
    ...     X, y = load_image_folder(root, size=16)
    >>> X.shape, y.tolist()
    ((1, 3, 16, 16), ['cat'])
    """
    validate_parameter("size", size, COUNT)
    files, labels = _find_image_files(Path(path).expanduser())
    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        pages = list(pool.map(partial(_read_pages, size=size), files))
    page_counts = [len(images) for images in pages]
    dtype = np.result_type(*{images.dtype for images in pages})
    X = np.empty((sum(page_counts), 3, size, size), dtype)
    # Releasing each file's array after the copy keeps the peak memory near that of X.
    for end in np.cumsum(page_counts)[::-1]:
        images = pages.pop()
        X[end - len(images) : end] = images.transpose(0, 3, 1, 2)
    return X, np.repeat(labels, page_counts)


def _find_image_files(root: Path) -> tuple[list[Path], list[str]]:
    """Return the image paths under `root`, and the class name of each."""
    # Unlike pathlib's, this glob follows symbolic links and skips hidden files.
    paths = sorted(map(Path, glob.glob("*/**", root_dir=root, recursive=True)))
    unique_paths: dict[tuple[str, Path, str], Path] = {}
    for path in paths:
        if path.suffix.lower() in _IMAGE_SUFFIXES and (root / path).is_file():
            # Several links to one directory must not duplicate its images in a class.
            key = path.parts[0], (root / path.parent).resolve(), path.name
            unique_paths.setdefault(key, root / path)
    if not unique_paths:
        raise ValueError(
            f"{root} has no images in class directories, such as cat/1.jpg."
        )
    return list(unique_paths.values()), [key[0] for key in unique_paths]


def _read_pages(path: Path, size: int) -> np.ndarray:
    """Return the (pages, size, size, 3) images of one file."""
    images = []
    try:
        with Image.open(path) as file:
            # The further frames of a camera's MPO file are previews of the first.
            page_count = 1 if file.format == "MPO" else getattr(file, "n_frames", 1)
            for page in range(page_count):
                file.seek(page)
                tags = getattr(file, "tag_v2", {})
                is_thumbnail = page and tags.get(_TIFF_SUBFILE_TYPE_TAG, 0) & 1
                if not is_thumbnail:
                    images.append(_read_page(file, path, size))
    except _DECODE_ERRORS as error:
        raise ValueError(f"Cannot read the image {path}: {error}") from error
    return np.stack(images)


def _read_page(file: Image.Image, path: Path, size: int) -> np.ndarray:
    """Return the current page of `file` as a (size, size, 3) array."""
    file.draft(None, (2 * size, 2 * size))  # A large JPEG decodes at a lower scale.
    low_bytes = _read_low_bytes(file, path)
    image = ImageOps.exif_transpose(file)
    if low_bytes is not None:
        levels = np.asarray(image).astype(np.uint16) << 8 | low_bytes
    elif image.mode.startswith("I;16") or (image.mode, file.format) == ("I", "PPM"):
        levels = np.asarray(image)[..., None].repeat(3, 2)
    elif image.mode in ("I", "F"):
        raise ValueError("32-bit pixels have no fixed range; use 8 or 16 bits.")
    else:
        return _resize_8_bit(image, size)
    high_byte, low_byte = np.divmod(levels, 256)
    if not low_byte.any() or (low_byte == high_byte).all():  # 8-bit data in 16 bits.
        return _resize_8_bit(Image.fromarray(high_byte.astype(np.uint8)), size)
    pixels = levels.astype(np.float32) / _PIXEL_MAX_16_BIT
    if pixels.shape[2] == 4:
        pixels = 1 + pixels[..., 3:] * (pixels[..., :3] - 1)
    channels = [
        Image.fromarray(255 * channel).resize((size, size), Image.Resampling.BILINEAR)
        for channel in pixels.transpose(2, 0, 1)
    ]
    return np.stack(list(map(np.asarray, channels)), 2)


def _read_low_bytes(file: Image.Image, path: Path) -> np.ndarray | None:
    """Return the low bytes of a 16-bit colour page, or None for any other page.

    Pillow keeps only the high byte of such pixels. Decoding the page again with the
    opposite byte order gives the other byte.
    """
    tiles = getattr(file, "tile", ())
    match = tiles and re.search(r"RGBA?;16([BLN])", str(tiles[0].args))
    if not match:
        return None
    is_little_endian = {"L": True, "B": False, "N": sys.byteorder == "little"}[match[1]]
    raw_mode = match[0][:-1] + ("B" if is_little_endian else "L")
    with Image.open(path) as swapped:
        swapped.seek(file.tell())
        swapped.tile = [
            tile._replace(
                args=(raw_mode, *tile.args[1:])
                if isinstance(tile.args, tuple)
                else raw_mode
            )
            for tile in swapped.tile
        ]
        return np.asarray(ImageOps.exif_transpose(swapped))


def _resize_8_bit(image: Image.Image, size: int) -> np.ndarray:
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    image = image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR)
    return np.asarray(image)
