"""A picture on its way into a conversation. It is checked once, here, since a bad one spoils every request."""

from io import BytesIO
from typing import Any

from callboard.errors import Refusal, describe
from callboard.messages.chat import Image

TAKEN = {"PNG": "image/png", "JPEG": "image/jpeg", "GIF": "image/gif", "WEBP": "image/webp"}
OPENED = (*TAKEN, "BMP", "TIFF", "AVIF", "ICO", "PPM")
"""Formats that Pillow reads without starting another program."""
LONGEST_SIDE = 2000
LARGEST = 3_750_000
"""Anthropic's limits, which are the lowest: pixels in a request with many pictures, and bytes before base64."""
MOST_PIXELS = 120_000_000


def take_picture(given: Any) -> tuple[Image, str]:
    """From bytes or Pillow's image: one that every provider takes, and what the model should know of the change."""
    from PIL import Image as pillow
    from PIL import ImageOps, UnidentifiedImageError

    try:
        picture = pillow.open(BytesIO(given), formats=OPENED) if isinstance(given, bytes) else given
        width, height = picture.size
        if width * height > MOST_PIXELS:
            raise Refusal(f"it has more than {MOST_PIXELS:,} pixels")
        picture.load()
    except UnidentifiedImageError:
        raise Refusal("its bytes are not a picture in a known format") from None
    except Exception as error:
        raise Refusal(describe(error)) from None
    is_whole = isinstance(given, bytes) and picture.format in TAKEN and not getattr(picture, "is_animated", False)
    if is_whole and max(width, height) <= LONGEST_SIDE and len(given) <= LARGEST:
        return Image(data=given, media_type=TAKEN[picture.format or ""]), ""

    fitted = ImageOps.exif_transpose(picture).convert("RGBA" if picture.has_transparency_data else "RGB")
    fitted.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    fitted.save(saved := BytesIO(), kind := "PNG")
    if saved.tell() > LARGEST:
        fitted.convert("RGB").save(saved := BytesIO(), kind := "JPEG", quality=80)
    note = f"(A picture of {width}x{height} pixels was scaled to {fitted.width}x{fitted.height}.)"
    return Image(data=saved.getvalue(), media_type=TAKEN[kind]), note if max(width, height) > LONGEST_SIDE else ""
