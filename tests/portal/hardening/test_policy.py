"""The content security policy, as Chromium enforces it. test_accessibility.py opens every tenant's page."""

import re

import pytest
from playwright.sync_api import expect

from tenants.admin.cells import page_url
from tests.support.browser import chromium
from tests.support.pages import signed_in, visitor
from tests.support.portal import running_portal, visit_as

# One of each kind: Moorage's own, a list with filters, forms with each widget, a row, and a question.
ADMIN_PAGES = ["", "fleet/", "racks/", "onboard/", "reports/", "find/?q=acme", "tenants/auditentry/"]
ADMIN_PAGES += ["tenants/contract/add/", "federation/volume/add/", "billing/slurmaccount/upload/"]
PLANT = """async () => {
  const refused = new Set();
  addEventListener("securitypolicyviolation", (event) => refused.add(event.effectiveDirective));
  document.head.append(Object.assign(document.createElement("script"), { text: "window.ran = true" }));
  document.head.append(Object.assign(document.createElement("style"), { textContent: "p { color: red }" }));
  document.body.insertAdjacentHTML("beforeend", '<i id="planted" onclick="window.ran = true"></i>');
  document.getElementById("planted").click();
  while (!refused.has("script-src-attr") && !window.ran) await new Promise((go) => setTimeout(go, 20));
  return [Boolean(window.ran), [...refused].sort()];
}"""


def directives(response):
    return dict(part.split(" ", 1) for part in response["Content-Security-Policy"].split("; "))


@pytest.mark.parametrize("path", ["/", "/none/", "/admin/", "/api/v1/me/", "/static/portal/base.css"])
def test_whatever_a_tenants_host_answers_has_the_strict_policy(world, path):
    policy = directives(signed_in(world.customer("acme").owner).get(path))
    assert (policy["script-src"], policy["style-src-elem"], policy["form-action"]) == ("'self'",) * 3
    assert (policy["default-src"], policy["base-uri"], policy["frame-ancestors"]) == ("'none'",) * 3


def test_chromium_objects_to_nothing_of_ours_and_runs_nothing_planted(committed, world, settings):
    acme = world.customer("acme")
    workload = acme.submit()
    member, staff = signed_in(acme.owner), visitor("localhost", world.staff.user)
    scripts = ["script-src-attr", "script-src-elem"]
    with running_portal() as port, chromium() as browser:
        settings.URL_BASE = f"http://localhost:{port}"
        visit = visit_as(browser, port, member)
        page = visit.open("/")
        expect(page.locator("[data-socket]")).to_have_attribute("data-state", "open")
        assert visit.faults == []
        assert page.evaluate(PLANT) == [False, [*scripts, "style-src-elem"]]
        page.close()

        visit = visit_as(browser, port, staff)
        page = visit.open("/api/v1/")
        page.locator(".opblock-tag").first.click()
        page.locator(".opblock-summary-control").first.click()
        expect(page.get_by_role("button", name="Try it out")).to_be_visible()
        for url in [*(f"/admin/{path}" for path in ADMIN_PAGES), page_url(workload), page_url(acme.tenant)]:
            assert page.goto(url).ok, url
            expect(page.locator("html")).not_to_have_attribute("x-cloak", "")  # so Alpine has run
        assert visit.faults == []
        assert page.evaluate(PLANT) == [False, scripts]

        page.goto(f"/admin/tenants/tenant/{acme.tenant.pk}/look/")
        page.locator("[name=reason]").fill("They asked for help")
        page.locator("[name=reason]").evaluate("(field) => field.form.requestSubmit()")
        expect(page).to_have_url(re.compile(f"^http://acme.localhost:{port}/"))
