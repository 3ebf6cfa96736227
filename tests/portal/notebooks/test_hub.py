"""The real JupyterHub and JupyterLab of a sandbox, in Chromium."""

import re
from pathlib import Path
from urllib.parse import urlsplit

import httpx
from playwright.sync_api import expect

from tests.support.browser import Visit, chromium
from tests.support.jupyter import new_notebook, run_cell
from tests.support.waiting import until

STUDENT, OWNER = "student@northfield.example", "owner@northfield.example"


def ask(url, cookies=(), method="GET", **headers):
    """Python may not resolve *.localhost."""
    parts = urlsplit(url)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    headers |= {"Host": parts.netloc, "Cookie": "; ".join(f"{c['name']}={c['value']}" for c in cookies)}
    local = parts._replace(netloc=f"127.0.0.1:{parts.port}").geturl()
    return httpx.request(method, local, headers=headers, trust_env=False, timeout=60)


def test_the_hub_spawns_a_workload_that_only_its_owner_can_use_and_that_outlives_the_hub(sandbox):
    portal, hub = sandbox.portal("northfield"), sandbox.info["hub_url"]
    with chromium() as browser:
        visit = Visit(browser, portal)
        page = visit.open(hub)
        page.get_by_label("short name").fill("northfield")
        page.get_by_role("button", name="Sign in").click()
        page.get_by_label("Email").fill(STUDENT)
        page.get_by_label("Password").fill(sandbox.info["password"])
        page.get_by_role("button", name="Sign in", exact=True).click()
        expect(page.get_by_role("heading", name="Start a notebook")).to_be_visible()
        expect(page.get_by_role("banner")).to_contain_text("Northfield University")
        page.get_by_label("Profile").select_option(label="One NVIDIA L40S")
        page.get_by_role("button", name="Start").click()
        new_notebook(page)
        (notebook,) = sandbox.json("notebook", "list", "--state", "ready", "--user", STUDENT)
        workload = sandbox.json("workload", "show", notebook["id"])
        assert (workload["kind"], workload["cluster"], workload["request"]["gpus"]) == (
            "notebook",
            "campus",
            1,
        )
        kept = "import os; answer = open('kept.txt', 'w').write('42'); print(os.environ['MOORAGE_WORKLOAD'])"
        assert run_cell(page, kept) == notebook["id"]

        origin, user = re.match(r"(http://[^/]+)/user/([^/]+)/", page.url).groups()
        assert origin == hub.replace("://", f"://{user}.")
        files, cookies = f"{origin}/user/{user}/api/contents", visit.context.cookies(page.url)
        assert not {"sessionid", "csrftoken", "moorage-login"} & {cookie["name"] for cookie in cookies}
        assert "kept.txt" in ask(files, cookies).text
        assert ask(files).status_code == 403
        neighbour = hub.replace("://", "://aurora-1.")
        assert ask(files, cookies, "POST", Origin=neighbour).status_code == 403
        assert ask(files, cookies, Sec_Fetch_Site="same-site").status_code == 403
        assert ask(files, cookies, Origin=neighbour, Upgrade="websocket").status_code == 403
        assert ask(f"{hub}/hub/callback?code=x&state={'s' * 43}").status_code == 403

        assert ask(f"{hub}/hub/enter?tenant=nobody%00&next=/hub/%0d%0a").status_code == 404

        owner = Visit(browser, portal)
        others = owner.sign_in(OWNER, sandbox.info["password"])
        others.goto(page.url)
        expect(others).to_have_url(f"{portal}/notebooks/")
        assert ask(files, owner.context.cookies()).status_code == 403
        owner.context.close()

        sandbox.control("stop", "hub")
        sandbox.control("start", "hub")
        until(lambda: ask(files, cookies).status_code == 200, "the hub to take the notebook up again")
        page.reload()
        assert run_cell(page, "print(answer)") == "2"

        page.evaluate(
            """url => new Promise(opened => {
                const socket = window.watched = new WebSocket(url);
                socket.onopen = opened;
            })""",
            f"{origin.replace('http', 'ws', 1)}/user/{user}/api/events/subscribe",
        )
        member = STUDENT, "--project", "northfield/climate"
        sandbox.json("member", "remove", *member)
        try:
            until(lambda: page.evaluate("watched.readyState === WebSocket.CLOSED"), "the socket to be closed")
            expect(page.locator("#moorage-notice")).to_contain_text("This notebook has stopped")
            assert ask(files, cookies).status_code == 403
            assert ask(f"{hub}/hub/home", visit.context.cookies(f"{hub}/hub/")).status_code == 302
            sandbox.workload_when(notebook["id"], "cancelled")
        finally:
            sandbox.json("member", "add", *member)
    assert Path(notebook["folder"], "kept.txt").read_text() == "42"
