"""Every page in Chromium, against WCAG 2.2 AA. Pages come from the URL resolver, so a new one is covered.

MOORAGE_TEST_SHOTS names a folder for screenshots, and MOORAGE_TEST_ROUTES is a regex that narrows the paths.
"""

import os
import re
from pathlib import Path

import pytest
from axe_playwright_python.base import AXE_SCRIPT
from django.urls import get_resolver
from django_scopes import scopes_disabled
from playwright.sync_api import expect

from portal.pages.approvals.forms import FORMS
from tenants.actions.members import set_role
from tenants.models import User
from tests.support.browser import chromium
from tests.support.pages import body, signed_in, visitor
from tests.support.portal import running_portal, visit_as
from tests.support.scene import Scene, walk

WANTED = re.compile(os.environ.get("MOORAGE_TEST_ROUTES", ""))
WCAG = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa"]
CHECK = """async (values) => {
  const folded = document.querySelectorAll("main details:not([open]), [data-unfold][aria-expanded=false]");
  const unfold = (on) => folded.forEach((it) => (it.open = on, it.ariaExpanded &&= String(on)));
  unfold(true);
  const extra = document.documentElement.scrollWidth - document.documentElement.clientWidth;
  const options = { runOnly: { type: "tag", values }, resultTypes: ["violations"], preload: false };
  const violations = values ? (await axe.run(options)).violations : [];
  unfold(false);
  const faults = violations.map((v) => `${v.id} ${v.nodes[0].target} ${v.nodes[0].failureSummary}`);
  return extra ? [...faults, `overflow by ${extra} px`] : faults;
}"""
PLANTED = '<p style="color: #eee; background: #fff; width: 500px">Faint and wide</p>'
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 844}
NARROWEST = {"width": 320, "height": 640}
# What no route shows as it is.
VARIANTS = [
    "/workloads/new/?template=sweep",
    "/workloads/?q=nothing&sort=name",
    "/workloads/?sort=wrong",
    "/none/",
]
VARIANTS += [f"/requests/new/{kind}/" for kind in FORMS]
# No worker is there to read output, and a live update would change a page under axe.
STILL = """
window.WebSocket = class { close() {} };
const piece = { text: "epoch 1: loss 2.1", offset: 0, next_offset: 17, size: 17, file: "output.log" };
Object.assign(piece, { complete: true, task: null, has_stderr: true, attempts: [1] });
const real = fetch;
window.fetch = async (url, ...rest) => (/.output.[?]/.test(url) ? Response.json(piece) : real(url, ...rest));
"""


def pages(client, urls):
    """Those that are whole pages for this client: no redirects, fragments or downloads."""
    for url in filter(WANTED.search, urls):
        response = client.get(url)
        assert response.status_code != 500, url
        if body(response).lstrip().startswith("<!doctype html>") and (
            response.status_code != 404 or url in VARIANTS
        ):
            yield url


def faults_of(page, name):
    for scheme, size in (("dark", PHONE), ("light", DESKTOP)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size(size)
        if folder := os.environ.get("MOORAGE_TEST_SHOTS"):
            page.screenshot(path=Path(folder, f"{name}-{size['width']}.png"), full_page=True)
        yield from (f"{scheme}, {size['width']} px: {fault}" for fault in page.evaluate(CHECK, WCAG))
    page.set_viewport_size(NARROWEST)
    yield from (f"320 px: {fault}" for fault in page.evaluate(CHECK, None))
    page.set_viewport_size(DESKTOP)


@pytest.mark.timeout(900)
def test_every_page_passes_axe_in_both_themes_and_fits_a_phone(committed, world):
    scene = Scene(world)
    victim = scene.victim
    with scopes_disabled():
        set_role(world.staff, victim.tenant, "guest@victim.example", "guest")
        routes = [route for route in walk(get_resolver().url_patterns) if not route.admin and not route.api]
    urls = list(dict.fromkeys(scene.url(route) for route in routes if WANTED.search(route.template)))
    victim.owner.user.set_password("some pages are only for those who have one")
    victim.owner.user.save()
    owner, nobody = signed_in(victim.owner), visitor(victim.host)
    guest = visitor(victim.host, User.objects.get(email="guest@victim.example"))
    owners = list(pages(owner, urls + VARIANTS))
    plans = {
        "owner": (owner, owners),
        "guest": (
            guest,
            list(pages(guest, ["/", "/projects/", "/workloads/new/", "/accounts/password/change/"])),
        ),
        "nobody": (nobody, list(pages(nobody, (url for url in urls if url not in owners)))),
    }
    if not WANTED.pattern:
        assert {"/", "/preferences/", f"/workloads/{scene.workload.pk}/"} <= set(owners)
        assert "/accounts/login/" in plans["nobody"][1]

    faults = []
    with running_portal() as port, chromium() as browser:
        for who, (client, paths) in plans.items():
            visit = visit_as(browser, port, client, viewport=DESKTOP)
            visit.context.add_init_script(STILL)
            visit.context.add_init_script(AXE_SCRIPT)
            page = visit.context.new_page()
            for path in paths:
                page.goto(path)
                name = "-".join([who, *re.findall(r"\w+", path)])
                faults += [f"{who} {path} {fault}" for fault in faults_of(page, name)]
            faults += [fault for fault in visit.faults if "Failed to load resource" not in fault]
        # The check itself still bites.
        page.goto("/accounts/login/")
        page.evaluate("(html) => document.body.insertAdjacentHTML('afterbegin', html)", PLANTED)
        page.set_viewport_size(PHONE)
        assert {"color-contrast", "overflow"} <= {fault.split()[0] for fault in page.evaluate(CHECK, WCAG)}
    assert not faults, "\n".join(faults)


def test_the_navigation_and_a_list_work_by_keyboard_on_a_phone_and_on_a_short_screen(committed, world):
    acme = world.customer("acme")
    for name in ("beta", "alpha"):
        acme.submit(name=name)
    client = signed_in(acme.owner)
    with running_portal() as port, chromium() as browser:
        visit = visit_as(browser, port, client, viewport=PHONE, color_scheme="light")
        page = visit.open("/")
        menu, link = (
            page.get_by_role("button", name="Menu"),
            page.get_by_role("link", name="Workloads", exact=True),
        )
        expect(link).to_be_hidden()
        menu.press("Enter")
        link.press("Escape")
        expect(menu).to_be_focused()
        expect(link).to_be_hidden()
        menu.press("Space")
        link.press("Enter")

        page.get_by_role("button", name="More choices").press("Enter")
        page.get_by_label("State").select_option("active")
        page.get_by_role("button", name="Filter").press("Enter")
        page.wait_for_url("**state=active**")
        expect(page.get_by_label("State")).to_be_visible()
        heading = page.get_by_role("columnheader", name="Workload")
        for order, names in (("ascending", ["alpha", "beta"]), ("descending", ["beta", "alpha"])):
            heading.get_by_role("link").press("Enter")
            expect(heading).to_have_attribute("aria-sort", order)
            expect(page.locator("td.main > a")).to_have_text(names)
            expect(heading.get_by_role("link")).to_be_focused()

        page.set_viewport_size({"width": 1280, "height": 620})
        page.goto("/tokens/")
        expect(page.locator("#sections [aria-current]")).to_be_in_viewport()
        assert page.evaluate("sections.scrollHeight <= sections.clientHeight")

        page.locator(".account summary").press("Enter")
        page.get_by_role("link", name="Preferences").press("Enter")
        expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")
        page.get_by_role("radio", name="Dark").press("Space")
        page.get_by_role("button", name="Save").press("Enter")
        expect(page.locator("body")).to_have_css("background-color", "rgb(14, 16, 21)")
        assert visit.faults == []
