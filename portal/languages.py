"""The languages that the operator has installed. The settings import this, so it needs none."""

from collections.abc import Iterable
from pathlib import Path

from django.conf.locale import LANG_INFO


def languages_in(folders: Iterable[str]) -> list[tuple[str, str]]:
    """English, and each with a compiled catalogue, by its own name."""
    catalogues = (path for folder in folders for path in Path(folder).glob("*/LC_MESSAGES/django.mo"))
    codes = {path.parts[-3].replace("_", "-").lower() for path in catalogues} - {"en-gb"}
    names = {code: str(LANG_INFO.get(code, {}).get("name_local", code)) for code in sorted(codes)}
    return [("en-gb", "English"), *names.items()]
