"""Fonts, and text that stays text in them."""

from functools import cache
from importlib.resources import files
from itertools import groupby
from xml.sax.saxutils import escape

from reportlab.lib.colors import Color, HexColor
from reportlab.lib.styles import ParagraphStyle
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.platypus import Paragraph

REGULAR, BOLD = "Roboto-Regular", "Roboto-Bold"
MOST_LINES = 20  # beyond which lines are run together, so that a cell still fits a page
INK, MUTED, RULE = HexColor("#1a1d23"), HexColor("#5b6270"), HexColor("#dfe2e8")
# Chinese, Japanese and Korean use the reader's own fonts, by the encoding that has the character.
EAST_ASIAN = {"STSong-Light": "gb2312", "HeiseiKakuGo-W5": "euc_jp", "HYGothic-Medium": "euc_kr"}


@cache
def register_fonts() -> None:
    for name in (REGULAR, BOLD):
        pdfmetrics.registerFont(TTFont(name, str(files("font_roboto") / "files" / f"{name}.ttf")))
    for name in EAST_ASIAN:
        pdfmetrics.registerFont(UnicodeCIDFont(name))


def _font_for(character: str) -> str:
    if character < "\u2e80":
        return ""
    return next(
        (name for name, codec in EAST_ASIAN.items() if character.encode(codec, "ignore")), "STSong-Light"
    )


def text(
    words: str, size: float = 9, *, bold: bool = False, color: Color = INK, right: bool = False
) -> Paragraph:
    runs = ((font, escape("".join(run))) for font, run in groupby(words, _font_for))
    markup = "".join(f'<font name="{font}">{run}</font>' if font else run for font, run in runs)
    style = ParagraphStyle(
        "text",
        fontName=BOLD if bold else REGULAR,
        fontSize=size,
        leading=size * 1.35,
        textColor=color,
        alignment=2 if right else 0,
    )
    return Paragraph(
        "<br/>".join(line for line in markup.splitlines() if line.strip())
        if len(markup.splitlines()) <= MOST_LINES
        else markup,
        style,
    )
