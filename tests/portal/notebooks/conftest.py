import pytest


@pytest.fixture(autouse=True)
def hub_settings(settings, tmp_path):
    from portal.sandbox.application import notebook_command

    settings.HUB_URL, settings.HUB_SECRET = "http://notebooks_hub.localhost", "s" * 32
    settings.NOTEBOOK_COMMAND = notebook_command(tmp_path)
