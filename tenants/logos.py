import io
import warnings

from PIL import Image, ImageOps

from tenants.errors import Refused

MOST_BYTES = 2_000_000
MOST_PIXELS = 25_000_000
BOUNDS = (512, 256)
FAVICON = (64, 64)


def _pixels(upload: bytes, field: str) -> Image.Image:
    if len(upload) > MOST_BYTES:
        raise Refused(f"The {field} is over 2 MB. Use a smaller image.", field)
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            source = Image.open(io.BytesIO(upload), formats=["PNG", "JPEG", "WEBP", "GIF", "ICO"])
        if source.width * source.height > MOST_PIXELS:
            raise Refused(f"The {field} has over 25 million pixels. Use a smaller image.", field)
        return source.convert("RGBA")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise Refused(f"The {field} must be a PNG, JPEG, WebP, GIF or ICO image.", field) from None


def _png(image: Image.Image) -> bytes:
    image.info.clear()
    encoded = io.BytesIO()
    image.save(encoded, "PNG")
    return encoded.getvalue()


def as_logo(upload: bytes) -> bytes:
    """Redraw an upload as a small PNG, so that nothing but its pixels is ever served."""
    image = _pixels(upload, "logo")
    image.thumbnail(BOUNDS)
    return _png(image)


def as_favicon(upload: bytes) -> bytes:
    image = _pixels(upload, "favicon")
    image.thumbnail(FAVICON)
    return _png(ImageOps.pad(image, FAVICON))
