"""Several Moorages in one process. Each has its own database, and they meet only through the REST API."""

import json
import subprocess
from contextlib import ExitStack, contextmanager
from urllib.parse import urlencode

import httpx
import psycopg
from django.core.cache import cache
from django.db import connections, transaction
from django.test import Client
from django.utils import timezone
from django_scopes import scope

from federation.actions.members import join_member
from federation.models import Cluster
from portal.sandbox import programs
from scheduling import tasks
from scheduling.site.applying import apply_requests, inspect_policy
from scheduling.site.watching import watch_cluster
from tenants.models import ChangeRequest
from tests.support.databases import empty_database, url_of
from tests.support.world import World, add_cluster


@contextmanager
def more_databases(count):
    """The names of copies of the tests' own, which is empty between tests."""
    options = {"env": {"PATH": programs.search_path()}, "check": True, "capture_output": True}
    dump = subprocess.run(["pg_dump", url_of(connections["default"].settings_dict["NAME"])], **options).stdout
    with empty_database() as url, psycopg.connect(url_of("postgres"), autocommit=True) as server:
        subprocess.run(["psql", "-1", "-v", "ON_ERROR_STOP=1", url], input=dump, **options)
        first = url.rpartition("/")[2]
        copies = [f"{first}_{number}" for number in range(1, count)]
        for name in copies:
            server.execute(f"CREATE DATABASE {name} TEMPLATE {first}")
        try:
            yield [first, *copies]
        finally:
            for name in copies:
                server.execute(f"DROP DATABASE {name} WITH (FORCE)")


class Site:
    """Inside `with site:`, every query goes to its database. Its one cluster exists only as rows."""

    def __init__(self, network, name, connection, nodes, contract):
        self.network, self.name, self.connection, self._outer = network, name, connection, []
        self.url = f"https://{name}.example"
        with self:
            self.cluster = add_cluster(f"{name}-hall", nodes)
            self.world = World()
            self.staff = self.world.staff
            self.guest = self.world.customer("guest", **contract)  # the contract that it offers
            self.token = self.world.token(self.guest.member)

    def __enter__(self):
        self._outer.append(connections["default"])
        connections["default"] = self.connection
        return self

    def __exit__(self, *_):
        connections["default"] = self._outer.pop()

    def give_access(self, other, name="", **changes):
        access = {"url": other.url, "token": other.token} | changes
        (self.network.secrets / f"{name or other.name}.json").write_text(json.dumps(access))

    def take_in(self, other, *, look=True, open_to="*", **settings):
        self.give_access(other)
        with self:
            member = join_member(self.staff, other.name, open_to=open_to, **settings)
            if look:
                self.step()
            member.refresh_from_db()
        return member

    def step(self, rounds=1):
        """The duties of its worker, and of its members' site workers."""
        with self:
            for _ in range(rounds):
                ChangeRequest.objects.filter(state="approved").update(not_before=timezone.now())
                for member in Cluster.objects.filter(kind="moorage"):
                    cache.clear()
                    for kind in ChangeRequest.Kind.values:
                        if kind != ChangeRequest.Kind.BMC:
                            apply_requests(member, kind)
                    watch_cluster(member)
                    inspect_policy(member)
                tasks.sweep()


class Network:
    """Stands in for the wire. `meddle(path, deliver)` may lose a request or its answer."""

    def __init__(self, databases, secrets):
        self.sites, self.secrets, self._databases, self._open = {}, secrets, list(databases), ExitStack()
        self.mend()

    def mend(self):
        self.meddle = lambda path, deliver: deliver()

    def cut(self):
        def lose(path, deliver):
            raise httpx.ConnectError("No route")

        self.meddle = lose

    def close(self):
        self._open.close()

    def site(self, name, nodes, **contract):
        """The first has the test's own database. What the others write is rolled back too."""
        connection = connections["default"]
        if self.sites:
            connection = connection.copy()
            connection.settings_dict["NAME"] = self._databases.pop()
            connection.set_autocommit(False)
            self._open.callback(connection.close)
        site = Site(self, name, connection, nodes, contract)
        self.sites[site.url] = site
        return site

    def exchange(self, client, method, path, json=None, params=None):
        def deliver():
            headers = {"Host": "localhost", "Authorization": f"Bearer {client.access.token}"}
            target = f"/api/v1/{path}?{urlencode(params or {})}"
            with self.sites[client.access.url], scope(_enabled=True), transaction.atomic():
                sent = "" if json is None else httpx.Request(method, "/", json=json).content
                response = Client(headers=headers).generic(method, target, sent, "application/json")
            return response.status_code, response.content

        return self.meddle(path, deliver)
