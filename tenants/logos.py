import io
import warnings

from PIL import Image

from tenants.errors import Refused

MOST_BYTES = 2_000_000
MOST_PIXELS = 25_000_000
BOUNDS = (512, 256)


def as_logo(upload: bytes) -> bytes:
    """Redraw an upload as a small PNG, so that nothing but its pixels is ever served."""
    if len(upload) > MOST_BYTES:
        raise Refused("The logo is over 2 MB. Use a smaller image.", "logo")
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            source = Image.open(io.BytesIO(upload), formats=["PNG", "JPEG", "WEBP", "GIF"])
        if source.width * source.height > MOST_PIXELS:
            raise Refused("The logo has over 25 million pixels. Use a smaller image.", "logo")
        image = source.convert("RGBA")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise Refused("The logo must be a PNG, JPEG, WebP or GIF image.", "logo") from None
    image.thumbnail(BOUNDS)
    image.info.clear()
    encoded = io.BytesIO()
    image.save(encoded, "PNG")
    return encoded.getvalue()
