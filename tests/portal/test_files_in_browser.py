import os

from playwright.sync_api import expect

from scheduling.files.errands import PIECE_BYTES
from tests.support.browser import chromium
from tests.support.files import Disk
from tests.support.pages import signed_in
from tests.support.portal import running_portal, visit_as


def test_a_browser_uploads_in_pieces_despite_a_lost_one_and_downloads(
    committed, world, settings, monkeypatch, tmp_path
):
    disk, content = Disk(world, settings, monkeypatch, tmp_path), os.urandom(PIECE_BYTES + 9)
    (source := tmp_path / "résumé 100%.html").write_bytes(content)
    client = signed_in(disk.acme.member)
    with running_portal() as port, chromium() as browser:
        page = visit_as(browser, port, client).open("/files/")
        page.get_by_role("link", name="Main on data").click()
        page.route(f"**/*offset={PIECE_BYTES}", lambda route: route.abort(), times=1)
        for outcome in ("Uploaded", "It is there already"):
            page.get_by_label("Files to upload").set_input_files(source)
            page.get_by_role("button", name="Upload", exact=True).click()
            expect(page.locator(".transfer").last).to_contain_text(outcome)
        with page.expect_download() as download:
            page.get_by_role("link", name=f"Download {source.name}").click()
        assert download.value.suggested_filename == source.name
        assert download.value.path().read_bytes() == content
    assert os.listdir(disk.root) == [source.name]
