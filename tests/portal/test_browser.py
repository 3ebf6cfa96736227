"""The main job, in Chromium, on the whole product."""

import csv

import pytest
from playwright.sync_api import expect

from portal.sandbox.seed import STAFF
from tests.support.browser import Visit, chromium


@pytest.fixture
def visit(sandbox):
    with chromium() as browser:
        yield Visit(browser, sandbox.portal("aurora"))


def test_a_member_submits_a_job_watches_it_run_and_finds_it_in_the_export(sandbox, visit):
    dashboard = visit.sign_in("researcher@aurora.example", sandbox.info["password"])
    expect(dashboard.locator("[data-socket]")).to_have_text("Live")
    go_on = sandbox.folder / "volume" / "browser-may-finish"
    command = f"""seq 30000; echo "<b>GPUs $CUDA_VISIBLE_DEVICES</b>"
        until [ -e {go_on} ]; do sleep 0.2; done; printf '10%%\\r\\033[32mall done\\033[0m\\n'"""

    page = visit.open("/workloads/new/")
    page.get_by_role("textbox", name="Command").fill(command)
    page.get_by_label("Name", exact=True).fill("from-the-browser")
    page.get_by_label("GPUs", exact=True).fill("2")
    page.get_by_label("GPU model").select_option("h100")
    page.get_by_role("radio", name="Guaranteed Your reserved").check()
    page.get_by_role("button", name="Check").click()
    expect(page.locator("#check")).to_contain_text("It would go to")
    page.get_by_role("button", name="Submit", exact=True).click()
    expect(page.get_by_role("heading", name="from-the-browser")).to_be_visible()
    workload = page.url.split("/")[-2]
    loads = []
    for tab in (page, dashboard):
        tab.on("request", lambda request: request.is_navigation_request() and loads.append(request.url))

    state, output = page.locator("#heading .badge"), page.locator("#output pre")
    expect(state).to_have_text("Running")
    expect(output).to_contain_text("30000 <b>GPUs ")
    expect(dashboard.locator(f'#map a.guaranteed[href*="{workload}"]')).to_have_count(2)
    expect(dashboard.get_by_role("row", name="from-the-browser")).to_contain_text("Running")

    go_on.touch()
    expect(state).to_have_text("Succeeded")
    expect(page.locator("#output [data-status]")).to_have_text("Complete")
    expect(dashboard.locator(f'#map a[href*="{workload}"]')).to_have_count(0)
    assert output.text_content().endswith("</b>\nall done\n")
    assert loads == []

    page.reload()
    expect(page.locator("#output [data-status]")).to_have_text("Complete")
    for _ in range(2):  # the output is three pieces long
        tail = output.text_content()
        assert not tail.startswith("1\n2\n")
        page.get_by_role("button", name="Show earlier").click()
        expect(output).not_to_have_text(tail)
    assert output.text_content().split("\n")[:30000] == [str(number) for number in range(1, 30001)]

    page.get_by_role("link", name="Usage").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    rows = csv.DictReader(download.value.path().read_text().splitlines())
    (row,) = (row for row in rows if row["workload"] == workload)
    sacct = ["sacct", "-nXP", "-o", "ElapsedRaw", "-j", row["slurm_job_id"]]
    assert row["meter"] == "gpu_seconds"
    assert int(row["quantity"]) == 2 * int(sandbox.slurm(row["cluster"], *sacct)) > 0
    assert visit.faults == []


def test_the_federation_page_follows_work_without_a_reload_and_keeps_what_was_opened(sandbox):
    token = sandbox.token("researcher@aurora.example", "aurora")

    def place(name):
        options = ["--project", "imaging", "--command", "true", "--gpus", 1, "--gpu-model", "l40s"]
        sandbox.json("submit", *options, "--name", name, token=token)
        return page.locator("#placements details", has_text=name)

    with chromium() as browser:
        visit = Visit(browser, sandbox.url)
        page = visit.open("/admin/fleet/")
        page.get_by_label("Email").fill(STAFF)
        page.get_by_label("Password").fill(sandbox.info["password"])
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator("[data-socket]")).to_have_text("Live")
        loads = []
        page.on("request", lambda request: request.is_navigation_request() and loads.append(request.url))

        first = place("placed-first")
        first.locator("summary").click()
        page.locator("#tier-flexible summary").click()
        second = place("placed-second")
        expect(second).to_contain_text("campus")
        expect(second.locator("table")).to_be_hidden()
        expect(first.get_by_role("row", name="hq")).to_be_visible()
        expect(first.get_by_role("row", name="hq")).to_contain_text("It has no l40s GPUs")
        expect(page.locator("#tier-flexible")).not_to_have_attribute("open", "")
        expect(page.locator("#tier-flexible summary")).to_be_focused()
        assert (loads, visit.faults) == ([], [])
