import gc

import pytest
from django.conf import settings as django_settings
from django.core.cache import cache
from django.db import connection
from django.test import override_settings
from django_scopes import scopes_disabled

from tests.support import stack
from tests.support.kubernetes import control_plane
from tests.support.sandbox import running_sandbox
from tests.support.sshd import running_sshd
from tests.support.world import World, add_cluster

pytest.register_assert_rewrite("tests.support.command", "tests.support.drill", "tests.support.lab")

from tests.support.command import command_of  # noqa: E402, F401
from tests.support.lab import Lab, lab_clusters  # noqa: E402


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests run in several processes. Those that use the sandbox go to one, so that it starts once."""
    for item in items:
        if "sandbox" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("sandbox"))
        elif "kubernetes" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("kubernetes"))
        elif item.path.parent.name in ("sandbox", "sbatch"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
    items.sort(key=lambda item: "sandbox" not in item.fixturenames)
    gc.freeze()  # what is loaded by now stays, so no collection need walk it again


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    """An idle sandbox still polls, which would slow the rest of the run."""
    sandbox = item.funcargs.get("sandbox") if item.funcargs else None
    result = yield
    if sandbox and nextitem and "sandbox" not in nextitem.fixturenames:
        sandbox.control("down")
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """The sandbox's folder is gone by the time that anybody reads of a failure."""
    report = yield
    if report.failed and (sandbox := (item.funcargs or {}).get("sandbox")):
        report.sections.append(("The sandbox's logs", sandbox.last_words()))
    return report


@pytest.fixture(scope="session")
def django_db_modify_db_settings():
    """Start the real PostgreSQL and Redis, the first time that a test needs the database."""
    import environ

    port = stack.free_ports(2)
    with stack.postgres(port) as database, stack.redis(port + 1) as redis:
        place = environ.Env.db_url_config(database)
        django_settings.DATABASES["default"].update(
            {k: place[k] for k in ("HOST", "PORT", "USER", "PASSWORD")}
        )
        with override_settings(
            REDIS_URL=redis,
            CELERY_BROKER_URL=redis,
            CACHES={"default": django_settings.CACHES["default"] | {"LOCATION": redis}},
            CHANNEL_LAYERS={
                "default": django_settings.CHANNEL_LAYERS["default"] | {"CONFIG": {"hosts": [redis]}}
            },
        ):
            yield


@pytest.fixture
def world(db):
    """A fleet of two clusters that exists only as rows, with nothing sold. No scope is active."""
    cache.clear()
    add_cluster("hq", {"h100": 2, "a100": 1})
    add_cluster("campus", {"h100": 1, "l40s": 1})
    return World()


@pytest.fixture
def committed(transactional_db):
    """For tests whose transactions must really commit. Ask for it before `world`."""
    yield
    # Django empties the tables afterwards, which the append-only triggers would refuse.
    with connection.cursor() as cursor:
        cursor.execute("SET session_replication_role = replica")


@pytest.fixture
def unscoped():
    """For tests that call actions as workers and staff do, across tenants."""
    with scopes_disabled():
        yield


@pytest.fixture(scope="session")
def slurm():
    """Real clusters `lab` and `twin` on one slurmdbd, which no worker looks after."""
    with lab_clusters() as clusters:
        yield clusters


@pytest.fixture(scope="session")
def sshd():
    with running_sshd() as running:
        yield running


@pytest.fixture(scope="session")
def kubernetes():
    """Real etcd, kube-apiserver, kube-scheduler and kube-controller-manager, with no nodes."""
    with control_plane() as plane:
        yield plane


@pytest.fixture
def lab(db, slurm, sshd, unscoped, settings, tmp_path):
    """The cluster `lab`, joined over SSH, with this test in the part of the workers."""
    cache.clear()
    settings.SECRETS_DIR = str(tmp_path)
    with Lab(slurm, tmp_path, sshd.access) as joined:
        yield joined


@pytest.fixture(scope="session")
def sandbox():
    """The whole product, as `moorage sandbox up` starts it."""
    with running_sandbox() as running:
        yield running
