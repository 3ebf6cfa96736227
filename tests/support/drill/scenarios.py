"""The faults, in order. Each leaves the installation whole, and returns what `Drill.recover` measured."""

import signal
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from portal.sandbox import processes
from portal.sandbox.service import together

RESTART_SECONDS = 2  # the units' RestartSec


class Scenario(NamedTuple):
    name: str
    run: Callable
    short: bool = False  # the short form has it too


def _restart(*services):
    time.sleep(RESTART_SECONDS)
    together(service.start for service in services)


def kill_one_of_a_pair(pair, number, drill):
    """It stays dead until the other has done everything."""
    part = getattr(drill.site, pair)[number]
    part.stop(kill=True)
    took = drill.recover()
    drill.restart(part)
    return took


def kill_the_only(name, drill):
    part = getattr(drill.site, name)
    part.stop(kill=True)
    return drill.recover(partial(_restart, part))


def kill_a_site_worker(drill):
    """Its keeper starts it again."""
    keepers = drill.site.sites.members()
    ours = keepers & processes.matching(lambda process: process.cmdline()[-3:] == ["site", "--", "lab"])
    assert ours
    processes.send(ours, signal.SIGKILL)
    return drill.recover()


def restart_redis(drill):
    redises = drill.site.redises
    together(partial(server.stop, kill=True) for server in redises.servers)
    took = drill.recover(partial(_restart, *redises.servers))
    redises.start()
    return took


def fail_redis_over(drill):
    drill.site.redises.primary.stop(kill=True)
    took = drill.recover()
    drill.site.redises.start()
    return took


def wipe_redis(drill):
    drill.site.redises.client.flushall()
    return drill.recover()


def fail_postgres_over(drill):
    databases = drill.site.databases
    databases.primary.stop(kill=True)
    took = drill.recover(databases.fail_over)
    databases.follow()
    return took


def stop_a_cluster(drill, *, until_given_up):
    """The one that runs the anchor. Its daemons stop, and its jobs run on. Timed from the stop."""

    def anchors_starts():
        return sum(workload == drill.anchor for workload, _ in drill.load.started())

    name, before = drill.anchors_cluster(), anchors_starts()
    drill.lab.daemons[name].stop()
    since = time.monotonic()
    drill.stopped.add(name)
    took = drill.recover()
    state = f"SELECT state FROM federation_cluster WHERE name = '{name}'"
    drill.until(lambda: drill.site.databases.ask(state) != "online", f"{name} to be missed")
    if until_given_up:
        drill.until(lambda: anchors_starts() > before, "the anchor to start on the other cluster")
        took["job"] = time.monotonic() - since
    return took


def bring_the_cluster_back(drill):
    """Superseded jobs have to go while the anchor still runs, or they would have ended by themselves."""
    name = drill.stopped.pop()
    took = drill.recover(drill.lab.daemons[name].start)
    superseded = drill.rows(
        f"""SELECT slurm_job_id FROM scheduling_attempt a JOIN federation_cluster c ON c.id = cluster_id
        WHERE a.state = 'superseded' AND c.name = '{name}'"""
    )
    ids = {str(row["slurm_job_id"]) for row in superseded}
    drill.until(
        lambda: ids.isdisjoint(drill.lab.run("squeue", "--all", "-h", "-o", "%A", on=name).split()),
        "superseded jobs to be cancelled",
    )
    return took


SCENARIOS = [
    Scenario("None", lambda drill: drill.recover()),
    *(
        Scenario(
            f"Kill {role} {number + 1}",
            partial(kill_one_of_a_pair, f"{role}s", number),
            short=(role, number) == ("gateway", 0),
        )
        for role in ("web", "gateway", "worker", "beat")
        for number in (0, 1)
    ),
    Scenario("Kill a site worker", kill_a_site_worker, short=True),
    Scenario("Kill `sites`, with every site worker", partial(kill_the_only, "sites")),
    Scenario("Kill Traefik", partial(kill_the_only, "traefik")),
    Scenario("Restart both Redis servers", restart_redis),
    Scenario("Kill Redis's primary", fail_redis_over),
    Scenario("Wipe Redis", wipe_redis, short=True),
    Scenario("Fail PostgreSQL over", fail_postgres_over, short=True),
    Scenario("Stop a cluster briefly", partial(stop_a_cluster, until_given_up=False), short=True),
    Scenario("It returns", bring_the_cluster_back, short=True),
    Scenario("Stop a cluster until it is given up", partial(stop_a_cluster, until_given_up=True)),
    Scenario("It returns, with superseded jobs", bring_the_cluster_back),
]
