"""The manual's commands are run as they are written, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.sandbox import running_sandbox

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# The first block starts the sandbox and the tests, and this is inside both.
DONE_ALREADY = re.compile(r"^(\./dev |\. \.venv/bin/activate).*$", re.MULTILINE)
SHOWS = {
    "README.md": ["Paris", "gpu_seconds"],
    "docs/guides/tenants.md": ["Training on GPUs", "smollm2", "Glaciers"],
    "docs/guides/operators.md": ["Create tenant acme", "cordoned"],
    "docs/guides/integrators.md": ["done", "succeeded"],
    "docs/guides/billing.md": ["Goodwill", "INV-"],
}


@pytest.fixture(scope="module")
def site():
    """One of its own, because the guides sell GPUs and issue invoices."""
    with running_sandbox() as running:
        yield running


@pytest.mark.xdist_group("sandbox")  # so that the two don't run at once
@pytest.mark.timeout(900)
@pytest.mark.parametrize("page", SHOWS)
def test_a_pages_commands_work_in_order(site, page, tmp_path):
    script = "".join(re.findall(r"^```sh\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL))
    script = DONE_ALREADY.sub("", script).replace("http://127.0.0.1:8401/v1", site.info["gateway_url"])
    environment = {
        "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
        "HOME": str(tmp_path),
        "MOORAGE_URL": site.url,
        "MOORAGE_TOKEN": site.staff_token,
        "GATEWAY_URL": site.info["gateway_url"],
    }
    command = ["bash", "-euxo", "pipefail", "-c", script]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]
    assert [words for words in SHOWS[page] if words not in done.stdout] == [], done.stdout


def test_every_guide_is_run():
    assert {str(page.relative_to(ROOT)) for page in (ROOT / "docs/guides").iterdir()} <= SHOWS.keys()


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_to_a_page_and_a_heading():
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    listed = {target for target, _ in links(PAGES[0])}
    assert [page.name for page in PAGES[1:] if page.resolve() not in listed] == []
