import pytest

from tenants.identity import reconciling
from tests.support.provider import Campus, running_directory


@pytest.fixture(scope="package")
def _directory():
    with running_directory() as running:
        yield running


@pytest.fixture
def directory(_directory):
    _directory.reset()
    return _directory


@pytest.fixture
def campus(world, directory):
    return Campus(world, directory, world.customer("acme"))


@pytest.fixture
def woken(monkeypatch):
    """The messages that would have gone to the worker."""
    messages = []
    monkeypatch.setattr(reconciling, "wake", lambda *arguments: messages.append(arguments))
    return messages
