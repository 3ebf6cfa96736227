import re

from django.core.exceptions import ImproperlyConfigured


def id_range(setting: str, text: str) -> range:
    """FIRST-LAST, with both ends in it. Empty gives an empty range."""
    if not text:
        return range(0)
    found = re.fullmatch(r"([0-9]{1,10})-([0-9]{1,10})", text.strip())
    if not found or not 1000 <= int(found[1]) <= int(found[2]) < 2**31:
        raise ImproperlyConfigured(f"Write {setting} as FIRST-LAST, from 1000 up, such as 70000-79999")
    return range(int(found[1]), int(found[2]) + 1)
