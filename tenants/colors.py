"""Readable text for any brand colour, by WCAG's contrast ratio."""

WHITE, BLACK = "#ffffff", "#000000"
OPERATOR_COLOR = "#0f4c75"
READABLE = 4.5
DISTINCT = 3.0  # for a shape, such as a button
STEPS = 50


def _channels(color: str) -> bytes:
    return bytes.fromhex(color[1:])


def _luminance(color: str) -> float:
    shares = (channel / 255 for channel in _channels(color))
    red, green, blue = (s / 12.92 if s <= 0.04045 else ((s + 0.055) / 1.055) ** 2.4 for s in shares)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def contrast(one: str, other: str) -> float:
    darker, lighter = sorted((_luminance(one), _luminance(other)))
    return (lighter + 0.05) / (darker + 0.05)


def text_on(background: str) -> str:
    return WHITE if contrast(WHITE, background) >= READABLE else BLACK


def readable_on(background: str, color: str) -> str:
    """The colour, darkened or lightened only as far as it takes to read it on the background."""
    extreme = text_on(background)
    for step in range(STEPS):
        pairs = zip(_channels(color), _channels(extreme), strict=True)
        mixed = "#" + bytes(round(start + (end - start) * step / STEPS) for start, end in pairs).hex()
        if contrast(mixed, background) >= READABLE:
            return mixed
    return extreme
