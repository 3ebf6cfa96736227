"""PostgreSQL and Redis."""

import time
from collections.abc import Iterator
from typing import Any

import psycopg
from cryptography.fernet import InvalidToken
from django.conf import settings
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from redis import Redis, RedisError

from inference.counters import redis
from portal import health
from portal.operations.doctor.findings import Finding, failed, ok, warning, words
from tenants import redis_clients
from tenants.models import Provider, Webhook
from tenants.sealing import unseal

FULL = 0.85
MOST_SKEW_SECONDS = 5
FACTS = """
    SELECT current_setting('server_version'), pg_is_in_recovery(), current_setting('fsync')::bool,
        current_setting('synchronous_commit'), current_setting('synchronous_standby_names'),
        (SELECT count(*) FROM pg_stat_replication), (SELECT sum(numbackends) FROM pg_stat_database),
        current_setting('max_connections')::int, extract(epoch FROM clock_timestamp())::float
"""
STANDBY = "postgres standby"


def _standby(standbys: int, synchronous: str) -> Finding:
    if synchronous and not standbys:
        mend = "Start the standby. To go on without one, empty synchronous_standby_names and reload."
        return failed(STANDBY, "Every commit waits for a standby, and none is connected.", mend)
    if not standbys:
        return warning(STANDBY, "There is none.", "Add one, as in docs/installing.md.")
    if not synchronous:
        detail = "It is asynchronous, so a failover can lose accepted jobs and usage."
        return warning(STANDBY, detail, "Set synchronous_standby_names on the primary.")
    return ok(STANDBY, f"{standbys} connected, and commits wait for a standby.")


def postgres() -> Iterator[Finding]:
    try:
        with health.connect() as direct:  # the pool would only say that it timed out
            facts: Any = direct.execute(FACTS).fetchone()
    except psycopg.Error as error:
        mend = "Start PostgreSQL, or correct the host, name and password in MOORAGE_DATABASE_URL."
        yield failed("postgres", words(error), mend)
        return
    version, recovering, fsync, commits, synchronous, standbys, used, most, clock = facts
    if recovering:
        mend = "Promote it, or name every host in MOORAGE_DATABASE_URL so that the primary is found."
        yield failed("postgres", "It is a standby, and takes no writes.", mend)
        return
    yield ok("postgres", f"PostgreSQL {version.split()[0]}, with {used} of {most} connections in use.")
    if abs(skew := time.time() - clock) > MOST_SKEW_SECONDS:
        detail = f"This host's clock differs from PostgreSQL's by {skew:+.0f} s."
        yield failed("clock", detail, "Run NTP on every host. Heartbeats and usage go by the clock.")
    if used > FULL * most:
        mend = "Raise max_connections, or lower MOORAGE_DATABASE_CONNECTIONS."
        yield warning("postgres connections", "Few are left.", mend)
    if not fsync or commits == "off":
        mend = "Turn fsync and synchronous_commit on in postgresql.conf."
        yield warning("postgres durability", "A crash can lose committed rows.", mend)
    yield _standby(standbys, synchronous)


def migrations() -> Iterator[Finding]:
    executor = MigrationExecutor(connection)
    if waiting := executor.migration_plan(executor.loader.graph.leaf_nodes()):
        yield failed("migrations", f"{len(waiting)} not applied.", "Run `moorage manage migrate`.")
    else:
        yield ok("migrations", "All are applied.")


def secret_key() -> Iterator[Finding]:
    providers = Provider.objects.exclude(sealed_client_secret="")
    sealed = [
        *providers.values_list("sealed_client_secret", flat=True),
        *Webhook.objects.exclude(sealed_secret="").values_list("sealed_secret", flat=True),
    ]
    closed = 0
    for secret in sealed:
        try:
            unseal(secret)
        except InvalidToken:
            closed += 1
    if closed:
        detail = f"It doesn't open {closed} of the {len(sealed)} stored secrets of providers and webhooks."
        yield failed("secret key", detail, "Put the earlier key in MOORAGE_SECRET_KEY_FALLBACKS.")
    else:
        yield ok("secret key", f"It opens each stored secret of providers and webhooks ({len(sealed)}).")


def _sentinels(place: redis_clients.Watched) -> Finding:
    silent = []
    for host, port in place.sentinels:
        try:
            with Redis(host, port, **place.sentinel_options) as sentinel:
                sentinel.execute_command("SENTINEL", "CKQUORUM", place.name)
        except RedisError as error:
            silent.append(f"{host}:{port}: {words(error)}")
    if silent:
        return warning("redis sentinels", " ".join(silent), "Start them: a failover needs a majority.")
    return ok("redis sentinels", f"All {len(place.sentinels)} answer, and have a quorum.")


def redis_server() -> Iterator[Finding]:
    try:
        info = redis().info()
        redis().set("moorage:doctor", 1, ex=1)  # a replica, a full Redis and a full disc all refuse this
    except (RedisError, ValueError) as error:
        mend = "Start Redis, see that it has memory and disc, or correct MOORAGE_REDIS_URL."
        yield failed("redis", words(error), mend)
        return
    used, most = info["used_memory"], info.get("maxmemory", 0)
    yield ok("redis", f"Redis {info['redis_version']}, using {used / 1e6:,.0f} MB.")
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        detail = f"Its policy is {policy}, so it may drop counters and usage."
        yield (failed if most else warning)("redis eviction", detail, "Set maxmemory-policy noeviction.")
    if most and used > FULL * most:
        yield warning("redis memory", f"{used / most:.0%} of maxmemory is used.", "Raise maxmemory.")
    if not info.get("aof_enabled"):
        yield warning("redis durability", "The append-only file is off.", "Set appendonly yes.")
    if place := redis_clients.watched(settings.REDIS_URL):
        yield _sentinels(place)
    if not (place and info.get("connected_slaves")):
        mend = "Run a replica and three Sentinels, as in docs/installing.md."
        yield warning("redis standby", "Nothing would take over from it.", mend)
