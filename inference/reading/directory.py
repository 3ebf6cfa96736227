"""Keys and endpoints, as a gateway takes them."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime
from urllib.parse import urlsplit

from django.utils import timezone

from federation.models import Cluster
from inference.actions.keys import entitled, unexpired_keys
from inference.gateway.directory import NO_CAP, Account, Caps, Grant, Route, Target
from inference.models import BudgetOverride, Endpoint, Key, Replica, TokenBudget
from inference.runner.proof import engine_key
from inference.windows import MILLI, Per
from scheduling.secrets import workload_secret
from tenants.models import Project
from tenants.standing import standings

ALLOWS_MEDIA = re.compile(r"--allowed[-_]media[-_]domains")
KEY_COLUMNS = (
    *("digest", "pk", "project", "expires_at"),
    *("requests_per_minute", "tokens_per_minute", "only_models", "purpose"),
)


def _caps(ids: Collection[int], per: Per, now: datetime) -> dict[int, Caps]:
    schedules, overrides = defaultdict(list), defaultdict[int, dict[int, int]](dict)
    for budget in TokenBudget.objects.filter(project__in=ids, per=per).order_by("-starts"):
        cap = NO_CAP if budget.units is None else budget.units * MILLI
        schedules[budget.project_id].append((per.number(budget.starts.timestamp()), cap))
    for override in BudgetOverride.objects.filter(project__in=ids, per=per, starts__gte=per.around(now)[0]):
        overrides[override.project_id][per.number(override.starts.timestamp())] = override.units * MILLI
    return {pk: Caps(tuple(schedules[pk]), overrides[pk]) for pk in ids}


def _accounts(ids: Collection[int], now: datetime) -> dict[tuple[int, bool], Account]:
    """By project, and by whether the key is an evaluation's, which a refusal would end half done."""
    projects = list(Project.objects.filter(pk__in=ids).select_related("tenant"))
    standing = standings({project.tenant for project in projects}, now)
    terms = {project.pk: standing[project.tenant_id].of_project(project, now) for project in projects}
    days, weeks = _caps(ids, Per.DAY, now), _caps(ids, Per.WEEK, now)
    return {
        (project.pk, evaluating): Account(
            project=project.pk,
            slug=project.slug,
            tenant=project.tenant_id,
            priority=standing[project.tenant_id].priority,
            closed=terms[project.pk].barred_because if evaluating else terms[project.pk].closed_because,
            regions=project.allowed_regions,
            day=days[project.pk],
            week=weeks[project.pk],
        )
        for project in projects
        for evaluating in (False, True)
    }


def read_grants() -> dict[bytes, Grant]:
    keys = list(unexpired_keys().filter(entitled()).order_by().values_list(*KEY_COLUMNS))
    accounts = _accounts({project for _, _, project, *_ in keys}, timezone.now())
    return {
        bytes.fromhex(digest): Grant(
            key=pk,
            account=accounts[project, purpose == Key.Purpose.EVALUATION],
            expires=expires_at.timestamp(),
            requests_per_minute=requests or 0,
            tokens_per_minute=tokens or 0,
            only_models=frozenset(only_models),
            background=purpose == Key.Purpose.EVALUATION,
        )
        for digest, pk, project, expires_at, requests, tokens, only_models, purpose in keys
    }


def _registered(endpoint: Endpoint) -> Target:
    url = urlsplit(endpoint.url)
    tls = url.scheme == "https"
    return Target(
        id=f"url-{endpoint.pk}",
        host=url.hostname or "",
        port=url.port or (443 if tls else 80),
        concurrency=endpoint.concurrency,
        tls=tls,
        path=url.path.rstrip("/"),
        bearer=endpoint.url_secret
        and os.environ.get(f"MOORAGE_ENGINE_KEY_{endpoint.url_secret}", "").strip(),
    )


def _replicas() -> dict[int, list[Target]]:
    """Those that are still starting too: a gateway hears from a replica itself when it is ready."""
    serving = (Replica.State.STARTING, Replica.State.READY)
    targets = defaultdict(list)
    for replica in Replica.objects.filter(ended_at=None, state__in=serving).exclude(host=""):
        if replica.port:
            secret = workload_secret(replica.pk)
            place = {"id": replica.pk, "host": replica.host, "bearer": engine_key(secret), "secret": secret}
            targets[replica.endpoint_id].append(
                Target(port=replica.port, concurrency=replica.concurrency, tls=False, **place)
            )
    return targets


def _regions(endpoint: Endpoint, of_clusters: Mapping[int, str]) -> frozenset[str]:
    """Staff who give one tenant a model by name have judged for themselves where it may run."""
    if not endpoint.public:
        return frozenset()
    if endpoint.url:
        return frozenset([""])
    return frozenset(region for pk, region in of_clusters.items() if endpoint.cluster_id in (None, pk))


def read_routes() -> list[Route]:
    listed, replicas = defaultdict(set), _replicas()
    regions = dict(Cluster.objects.values_list("pk", "region"))
    for endpoint_id, tenant in Endpoint.tenants.through.objects.values_list("endpoint", "tenant"):
        listed[endpoint_id].add(tenant)
    return [
        Route(
            id=endpoint.pk,
            name=endpoint.name,
            targets=(_registered(endpoint),) if endpoint.url else tuple(replicas[endpoint.pk]),
            created=int(endpoint.created_at.timestamp()),
            owner=endpoint.tenant_id,
            public=endpoint.public,
            tenants=frozenset(listed[endpoint.pk]),
            regions=_regions(endpoint, regions),
            service_of=endpoint.project_id if endpoint.kind == Endpoint.Kind.SERVICE else None,
            embeds=None if endpoint.url else endpoint.task == Endpoint.Task.EMBED,
            engine="" if endpoint.url else endpoint.engine,
            private=endpoint.private,
            fetches_media=endpoint.private or any(map(ALLOWS_MEDIA.match, endpoint.arguments)),
            engine_name=endpoint.url_model if endpoint.url else "",
            input_cost=int(endpoint.input_cost * MILLI),
            output_cost=int(endpoint.output_cost * MILLI),
            context=endpoint.context or 0,
            queue=endpoint.queue,
            patience=endpoint.start_seconds,
            failing=(endpoint.reason or "It is failing.") if endpoint.state == Endpoint.State.FAILING else "",
        )
        for endpoint in Endpoint.objects.filter(retired_at=None)
    ]
