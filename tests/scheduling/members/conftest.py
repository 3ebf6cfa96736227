import pytest
from django.core.cache import cache

from federation.members.client import MemberClient
from tests.support.federations import Network, more_databases


@pytest.fixture(scope="module")
def databases(django_db_setup):
    with more_databases(2) as names:
        yield names


@pytest.fixture
def network(databases, db, unscoped, settings, tmp_path, monkeypatch):
    cache.clear()
    settings.SECRETS_DIR = str(tmp_path)
    settings.LOST_SECONDS = 1800  # nothing polls the clusters that are only rows
    made = Network(databases, tmp_path)
    monkeypatch.setattr(MemberClient, "_exchange", lambda *given, **named: made.exchange(*given, **named))
    yield made
    made.close()


@pytest.fixture
def home(network):
    return network.site("home", {"a100": 1})


@pytest.fixture
def partner(network, home):
    site = network.site("partner", {"h100": 2}, burst=6, reserved={"h100": 4})
    home.take_in(site)
    return site


@pytest.fixture
def acme(home):
    return home.world.customer("acme", burst=32)
