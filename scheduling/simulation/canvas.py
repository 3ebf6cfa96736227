"""Boxes, lines and labels, written out as SVG or PNG."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Literal, NamedTuple

from PIL import Image, ImageDraw, ImageFont

Point = tuple[float, float]
# Pillow doesn't smooth lines, so a PNG is drawn this much larger and then halved.
OVERSAMPLING = 4


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    colour: str


class Line(NamedTuple):
    points: Sequence[Point]
    colour: str
    width: float = 1


class Label(NamedTuple):
    x: float
    y: float  # of the baseline
    text: str
    colour: str
    size: int = 12
    anchor: Literal["start", "middle", "end"] = "start"


@dataclass(frozen=True, slots=True)
class Canvas:
    title: str
    width: int
    height: int
    marks: list[Box | Line | Label] = field(default_factory=list)


def _element(mark: Box | Line | Label) -> str:
    match mark:
        case Box(x, y, width, height, colour):
            place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
            return f'<rect {place} rx="2" fill="{colour}"/>'
        case Line(points, colour, width):
            path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
            return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'
        case Label(x, y, text, colour, size, anchor):
            look = f'fill="{colour}" font-size="{size}" text-anchor="{anchor}"'
            return f'<text x="{x:.1f}" y="{y:.1f}" {look}>{escape(text)}</text>'


def as_svg(canvas: Canvas) -> bytes:
    size = f'width="{canvas.width}" height="{canvas.height}" viewBox="0 0 {canvas.width} {canvas.height}"'
    look = 'font-family="system-ui, sans-serif" stroke-linejoin="round"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {look}><title>{escape(canvas.title)}</title>'
    page = Box(0, 0, canvas.width, canvas.height, "#fff")
    return "\n".join([head, *map(_element, [page, *canvas.marks]), "</svg>\n"]).encode()


def as_png(canvas: Canvas) -> bytes:
    k, file = OVERSAMPLING, io.BytesIO()
    image = Image.new("RGB", (canvas.width * k, canvas.height * k), "#fff")
    draw = ImageDraw.Draw(image)
    for mark in canvas.marks:
        match mark:
            case Box(x, y, width, height, colour):
                draw.rounded_rectangle((x * k, y * k, (x + width) * k, (y + height) * k), 2 * k, colour)
            case Line(points, colour, width):
                draw.line([(x * k, y * k) for x, y in points], colour, round(width * k), "curve")
            case Label(x, y, text, colour, size, anchor):
                side = {"start": "ls", "middle": "ms", "end": "rs"}[anchor]
                draw.text((x * k, y * k), text, colour, ImageFont.load_default(size * k), side)
    image.reduce(2).save(file, "PNG", optimize=True)
    return file.getvalue()


FORMATS: dict[str, Callable[[Canvas], bytes]] = {".svg": as_svg, ".png": as_png}
