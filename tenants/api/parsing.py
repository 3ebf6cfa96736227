"""JSON's shape is measured before it is parsed, because a few bytes of it can take a hundred of memory."""

import codecs
import re
from collections.abc import Mapping
from io import BytesIO
from itertools import accumulate
from typing import IO, Any

from django.conf import settings
from django.core.exceptions import RequestDataTooBig
from rest_framework.exceptions import ParseError
from rest_framework.parsers import JSONParser

MOST_DEPTH = 100
MOST_VALUES = 1_000_000
# Python has others that unpack, or take quadratic time.
CHARSETS = ("utf-8", "utf-16", "utf-32", "ascii", "iso8859", "cp125")
# The closing quote is optional, so that a string without one is passed over once and not from each \" in it.
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_BRACKET = re.compile(r"[][{}]")


def check_shape(text: str) -> None:
    bare = _STRING.sub("", text)
    if sum(map(bare.count, ",[{")) > MOST_VALUES:
        raise ParseError(f"The request has over {MOST_VALUES:,} values. Send it in parts.")
    steps = (1 if bracket[0] in "[{" else -1 for bracket in _BRACKET.finditer(bare))
    for depth in accumulate(steps):
        if depth > MOST_DEPTH:
            raise ParseError(f"The request is nested too deeply: over {MOST_DEPTH} levels.")
        if depth <= 0:
            return  # the parser stops here too


class BoundedJson(JSONParser):
    def parse(
        self, stream: IO[Any], media_type: str | None = None, parser_context: Mapping[str, Any] | None = None
    ) -> Any:
        charset = codecs.lookup((parser_context or {}).get("encoding", "utf-8")).name
        if not charset.startswith(CHARSETS):
            raise ParseError(f"The charset {charset} can't be read. Send UTF-8.")
        data = stream.read(settings.DATA_UPLOAD_MAX_MEMORY_SIZE + 1)
        if len(data) > settings.DATA_UPLOAD_MAX_MEMORY_SIZE:
            raise RequestDataTooBig
        check_shape(data.decode(charset, "replace"))
        return super().parse(BytesIO(data), media_type, parser_context)
