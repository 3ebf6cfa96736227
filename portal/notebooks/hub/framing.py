"""The bar above JupyterLab: the tenant's brand, a way back to the portal, and word of the notebook's end."""

import re
import time
from functools import cache
from pathlib import Path

import jinja2

from portal.notebooks import names
from portal.notebooks.hub.records import Dress, Place

STATE = "/_moorage/state"
TEMPLATES = Path(__file__).with_name("templates")
WARNING_MINUTES = 15
BODY = re.compile(rb"<body[^>]*>")


def is_lab(path: str, user: str) -> bool:
    return path.removeprefix(names.base_url(user)).partition("/")[0] in ("lab", "doc")


@cache
def _bar() -> jinja2.Template:
    loader = jinja2.FileSystemLoader(TEMPLATES)
    return jinja2.Environment(loader=loader, autoescape=True).get_template("bar.html")


def framed(dress: Dress, page: bytes) -> bytes:
    bar = _bar().render(dress=dress, state_url=STATE, page=names.PORTAL_PAGE).encode()
    return BODY.sub(lambda tag: tag[0] + bar, page, count=1)


def state_of(place: Place) -> dict[str, object]:
    if not place.ready:
        return {"notebook": place.id, "notice": f"This notebook has stopped. {place.reason}"}
    if place.reason:  # such as a preemption, whose grace time has begun
        return {"notebook": place.id, "notice": f"{place.reason} Save your work."}
    minutes = max(1, round((place.stops_at - time.time()) / 60))
    soon = place.stops_at and minutes <= WARNING_MINUTES
    notice = f"It reaches its time limit in {minutes} min. Save your work." if soon else ""
    return {"notebook": place.id, "notice": notice}
