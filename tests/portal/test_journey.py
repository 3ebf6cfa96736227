"""From a first sign-in to a cell that runs on a GPU, in one browser, with no word to staff."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import expect

from tests.support.browser import Visit, chromium
from tests.support.jupyter import new_notebook, open_from_the_portal, run_cell
from tests.support.waiting import until

NEWCOMER, OWNER = "newcomer@northfield.example", "owner@northfield.example"
BRAND, BRAND_COLOR = "Northfield University", "rgb(159, 18, 57)"


def press_in_the_brand(page, name):
    expect(page).to_have_title(re.compile(BRAND))
    button = page.get_by_role("button", name=name, exact=True)
    expect(button).to_have_css("background-color", BRAND_COLOR)
    button.click()


def test_a_newcomer_signs_in_gets_a_project_with_one_click_and_runs_a_cell_on_a_gpu(sandbox):
    portal = sandbox.portal("northfield")
    with chromium() as browser:
        newcomer = Visit(browser, portal)
        page = newcomer.open("/notebooks/")
        expect(page).to_have_title(re.compile(BRAND))
        page.get_by_role("link", name=re.compile("^Sign in with")).click()
        expect(page).to_have_url(re.compile(f"^{sandbox.info['oidc_url']}/"))
        page.get_by_role("button", name=NEWCOMER).first.click()

        expect(page.get_by_role("heading", name="A notebook needs a project")).to_be_visible()
        page.get_by_role("link", name="Ask for a project").click()
        expect(page).to_have_url(f"{portal}/requests/new/project/")
        page.get_by_label("Name", exact=True).fill("Glaciers")
        page.locator("[name=reason]").fill("Segmenting satellite images for a thesis.")
        press_in_the_brand(page, "Send the request")
        expect(page.get_by_text(f"It waits for an owner of {BRAND}")).to_be_visible()

        owner = Visit(browser, portal)
        inbox = owner.sign_in(OWNER, sandbox.info["password"])
        inbox.goto("/requests/")
        request = inbox.get_by_role("article").filter(has_text=NEWCOMER)
        request.get_by_role("button", name="Approve").click()
        expect(request).to_have_count(0)
        assert owner.faults == []
        owner.context.close()

        page.reload()
        page.get_by_role("navigation", name="Main").get_by_role("link", name="Notebooks").click()
        expect(page.get_by_label("Project", exact=True)).to_have_value("glaciers")
        page.get_by_role("radio", name="L40S").check()
        press_in_the_brand(page, "Start notebook")
        expect(page.get_by_role("heading", name="Your notebook")).to_be_visible()
        open_from_the_portal(page)

        assert urlsplit(page.url).hostname.endswith(f".{urlsplit(sandbox.info['hub_url']).hostname}")
        bar = page.get_by_role("navigation", name=BRAND)
        expect(bar).to_contain_text(BRAND)
        expect(bar).to_have_css("background-color", BRAND_COLOR)
        new_notebook(page)
        devices = run_cell(page, "import os; print(os.environ['CUDA_VISIBLE_DEVICES'])")

        (notebook,) = sandbox.json("notebook", "list", "--user", NEWCOMER)
        job = sandbox.json("workload", "show", notebook["id"])["slurm_job_id"]
        held = sandbox.slurm("campus", "scontrol", "--details", "show", "job", str(job))
        assert f"gpu:l40s:1(IDX:{devices})" in held

        bar.get_by_role("link", name="Back to the portal").click()
        page.on("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Stop notebook").click()
        expect(page.get_by_text("Your last notebook has stopped.")).to_be_visible()
        strangers = [fault for fault in newcomer.faults if re.match(r"A request went to https?://", fault)]
        assert [fault for fault in strangers if not re.search(r"(localhost|127\.0\.0\.1):\d+/", fault)] == []

    assert Path(notebook["folder"]).name == "northfield_glaciers"
    assert Path(notebook["folder"], "Untitled.ipynb").exists()
    sandbox.workload_when(notebook["id"], "cancelled")

    def metered():
        rows = sandbox.json("usage", "export", "--from", "2020-01-01", "--to", "2090-01-01")
        return {(row["project"], row["meter"]) for row in rows if row["workload"] == notebook["id"]}

    assert ("glaciers", "gpu_seconds") in until(metered, "the notebook to be metered")
