"""A person at JupyterLab, in Chromium."""

from playwright.sync_api import expect


def open_from_the_portal(page):
    page.get_by_role("link", name="Open JupyterLab").click()
    expect(page.locator("#jp-main-dock-panel")).to_be_visible()


def new_notebook(page):
    page.locator('.jp-LauncherCard[data-category="Notebook"]').first.click()


def run_cell(page, code):
    """Returns what it printed."""
    # JupyterLab drops a cell that is run while its kernel is starting.
    expect(page.get_by_role("contentinfo").get_by_text("(ipykernel) | Idle")).to_be_visible()
    cells = page.locator(".jp-CodeCell")
    cell = cells.nth(cells.count() - 1)
    editor = cell.locator(".cm-content")
    editor.click()
    expect(editor).to_be_focused()
    page.keyboard.insert_text(code)
    expect(editor).to_have_text(code)
    page.keyboard.press("Shift+Enter")
    output = cell.locator(".jp-OutputArea-output")
    expect(output).not_to_be_empty()
    return output.inner_text().strip()
