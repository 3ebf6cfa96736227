"""Everything on a tenant's pages can be translated, and a translation is used."""

import re
import struct
from html import unescape

import pytest
from django.conf import settings as django_settings
from django.utils import translation
from django.utils.text import capfirst

from federation.models import Cluster
from inference.models import Endpoint, Key, Replica
from portal.languages import languages_in
from portal.templatetags.words import WORDS
from scheduling.models import Attempt, Move, Quota, Workload
from tests.support.pages import body, record_usage, signed_in, socket, words

TEMPLATES = django_settings.ASSETS / "templates"
STAFFS = ("admin", "unfold")
TRANSLATED = r"{% ?(blocktranslate|comment).*?end\1 ?%}|{#.*?#}|_\((\"[^\"]*\"|'[^']*')\)"
CODE = r"<(code|pre)\b.*?</\1>|<(\w+) translate=\"no\".*?</\2>"
SPOKEN = r"\s(?:aria-label|title|placeholder|alt|data-confirm)=\"([^\"]*)\""
# Such as {{ name|default:"Unnamed" }} and {% include "…" with title="Call it" %}.
ARGUMENTS = (
    r"(?:\|(?:default|yesno):|\b(?:title|label|placeholder|help)=)\"([A-Z][a-z][^\"]*)\"|(\|pluralize)"
)


def bare_text(source):
    source = re.sub(TRANSLATED, "", source, flags=re.S)
    tags = r"{%.*?%}|{{.*?}}"
    found = ["".join(match) for tag in re.findall(tags, source) for match in re.findall(ARGUMENTS, tag)]
    html = re.sub(CODE, "", re.sub(tags, "", source), flags=re.S)
    found += re.findall(SPOKEN, html) + re.split(r"<[^>]*>", html)
    return [text.strip() for text in found if re.search(r"[A-Za-z]{2}", unescape(text))]


def test_no_template_has_text_outside_translate_tags():
    sample = '<a title="Tip">Go {% translate "on" %}</a>{{ x|default:"None" }}'
    sample += '<code>ls</code>{{ y|default:_("No") }}'
    assert bare_text(sample) == ["None", "Tip", "Go"]
    paths = [path for path in TEMPLATES.rglob("*.html") if path.relative_to(TEMPLATES).parts[0] not in STAFFS]
    assert len(paths) > 100
    assert {path.name: text for path in paths if (text := bare_text(path.read_text()))} == {}


def test_every_state_and_kind_that_a_page_shows_is_among_the_words():
    fields = {
        Workload: ("state", "kind", "tier", "cause", "movable"),
        Move: ("method", "trigger"),
        Attempt: ("state",),
        Endpoint: ("state", "serving"),
        Replica: ("state",),
        Key: ("purpose",),
        Quota: ("per",),
        Cluster: ("state",),
    }
    choices = [model._meta.get_field(name).choices for model, names in fields.items() for name in names]
    assert {capfirst(str(label).lower()) for each in choices for _, label in each} <= set(WORDS)


def compiled(messages):
    """A .mo file, so that the test needs no gettext."""
    pairs = sorted({"": "Content-Type: text/plain; charset=UTF-8\n", **messages}.items())
    texts = [text.encode() for side in zip(*pairs, strict=True) for text in side]
    table, offset = b"", 28 + 8 * len(texts)
    for text in texts:
        table += struct.pack("<2I", len(text), offset)
        offset += len(text) + 1
    head = struct.pack("<7I", 0x950412DE, 0, len(pairs), 28, 28 + 8 * len(pairs), 0, 0)
    return head + table + b"\0".join(texts) + b"\0"


@pytest.fixture
def pseudo_german(settings, tmp_path):
    """A few strings in brackets, with Django's own German formats."""
    strings = (
        "Dashboard",
        "Queued",
        "Online",
        "Any state",
        "Time limit",
        "%(running)s running, %(queued)s queued",
    )
    (folder := tmp_path / "de" / "LC_MESSAGES").mkdir(parents=True)
    (folder / "django.mo").write_bytes(compiled({text: f"⟦{text}⟧" for text in strings}))
    settings.LOCALE_PATHS = [str(tmp_path)]
    settings.LANGUAGES = languages_in(settings.LOCALE_PATHS)
    yield
    translation.deactivate()


def test_an_installed_language_is_used_on_pages_and_sockets_but_not_in_the_api(
    committed, world, pseudo_german
):
    acme, german = world.customer("acme"), {"Accept-Language": "de-AT, en;q=0.5"}
    acme.submit()
    for tier, seconds in (("flexible", 3600), ("reclaimable", 1800)):
        record_usage(acme.project, seconds, tier=tier)
    client = signed_in(acme.member)
    assert '<html lang="en-gb"' in body(client.get("/", headers={"Accept-Language": "fr"}))

    response = client.get("/", headers=german)
    for text in ("⟦Dashboard⟧", "⟦Queued⟧", "⟦0 running, 1 queued⟧", "1,50 GPU-hours"):
        assert text in words(response)
    for html in ('<html lang="de"', "height: 66.7%"):
        assert html in body(response)
    assert "⟦Any state⟧" in words(client.get("/workloads/", headers=german))
    assert "⟦Time limit⟧" in words(client.get("/workloads/new/", headers=german))
    with socket("/live/map/", client, **{"accept-language": "de"}) as live:
        assert "⟦Online⟧" in live.update()["map"]
    refusal = client.get("/api/v1/me/", headers=german)
    assert refusal.headers["Content-Language"] == "en-gb"

    assert "Deutsch" in words(client.get("/preferences/"))
    client.post("/preferences/", {"language": "de"})
    assert "⟦Dashboard⟧" in words(client.get("/"))
    client.post("/preferences/", {"language": "en-gb"})
    assert "⟦" not in words(client.get("/", headers=german))
