"""A page in Chromium whose socket is cut."""

import re
from concurrent.futures import ThreadPoolExecutor

from django.db import connection
from playwright.sync_api import expect

from tests.support.browser import chromium
from tests.support.pages import signed_in, start
from tests.support.portal import running_portal, visit_as

# Sends each new socket to a path that refuses it while `away` is set, and notes how long the page then waits.
SWITCHBOARD = """
window.sockets = [];
window.waits = [];
window.WebSocket = class extends WebSocket {
  constructor(url) {
    super(window.away ? `${url}nowhere/` : url);
    sockets.push(this);
  }
};
Math.random = () => 1;
const later = setTimeout;
window.setTimeout = (then, wait) => {
  if (then.name !== "tryAgain") return later(then, wait);
  return later(then, waits.push(wait) < 7 ? 0 : 1e6);
};
"""


def beside_the_browser(change):
    """Django refuses queries in Playwright's thread."""

    def run():
        try:
            change()
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(run).result()


def test_a_page_backs_off_reconnects_and_catches_up_with_its_search_sort_and_zone(committed, world):
    acme = world.customer("acme")
    first, _, second = (acme.submit(name=name) for name in ("run b", "other", "run c"))
    client = signed_in(acme.member)
    with running_portal() as port, chromium() as browser:
        visit = visit_as(browser, port, client, timezone_id="Asia/Tokyo")
        visit.context.add_init_script(SWITCHBOARD)
        page = visit.open("/workloads/?q=run&sort=name")
        live, names = page.locator("[data-socket]"), page.locator("td.main > a")
        expect(live).to_have_text("Live")
        # The first page told the server the zone, which its first refresh has.
        expect(page.locator("td time").first).to_have_attribute("title", re.compile("JST$"))

        visit.context.route("**/workloads/?*", lambda route: route.abort())
        page.evaluate("away = true; sockets.at(-1).close()")
        expect(live).to_have_text("Reconnecting")
        while len(waits := page.evaluate("waits")) < 7:
            page.wait_for_timeout(50)
        assert waits == [500, 1000, 2000, 4000, 8000, 10_000, 10_000]
        beside_the_browser(lambda: (acme.submit(name="run a"), start(first, "hq-h100-1", [0])))
        expect(names).to_have_text(["run b", "run c"])

        visit.context.unroute_all()
        page.evaluate("away = false; dispatchEvent(new Event('online'))")
        expect(live).to_have_text("Live")
        expect(names).to_have_text(["run a", "run b", "run c"])
        expect(page.get_by_role("row", name="run b")).to_contain_text("Running")

        pause = page.get_by_role("button", name="Pause live updates")
        page.wait_for_function("() => !document.querySelector('.htmx-request')")
        pause.click()
        expect(live).to_have_text("Paused")
        page.evaluate("heard = false; sockets.at(-1).addEventListener('message', () => (heard = true))")
        beside_the_browser(lambda: start(second, "hq-h100-1", [1]))
        page.wait_for_function("() => heard && !document.querySelector('.htmx-request')")
        expect(page.get_by_role("row", name="run c")).not_to_contain_text("Running")
        pause.click()
        expect(page.get_by_role("row", name="run c")).to_contain_text("Running")
