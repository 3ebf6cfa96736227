"""Colouring the portal's own snippets, which are simple enough for one expression."""

import re

from django import template
from django.utils.html import format_html, format_html_join

register = template.Library()

WORDS = re.compile(r'("(?:[^"\\\n]|\\.)*"|(?<![\w/.-])(?:import|from|for|in|of|if|or|const|new|await)(?= ))')


@register.filter
def coloured(code: str) -> str:
    pieces = WORDS.split(code)
    pieces[1::2] = [
        format_html('<span class="{}">{}</span>', "string" if word[0] == '"' else "keyword", word)
        for word in pieces[1::2]
    ]
    return format_html_join("", "{}", zip(pieces))
