"""Runs on each start of a sandbox. The first time, it joins the clusters and applies the demonstration site.

It reads {"staff_token", "password", "addresses", "volume", "bmc"} on standard input, and prints the logins.
"""

import io
import json
import os
import sys
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from pathlib import Path

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.settings")
django.setup()

from django.conf import settings  # noqa: E402
from django.contrib.auth.hashers import make_password  # noqa: E402
from django.db import transaction  # noqa: E402
from django.utils import timezone  # noqa: E402
from PIL import Image, ImageDraw  # noqa: E402

from federation.actions.clusters import join_cluster, update_cluster  # noqa: E402
from federation.actions.links import link_between, update_link  # noqa: E402
from federation.actions.volumes import create_volume, update_volume  # noqa: E402
from federation.models import Cluster, Link, Volume  # noqa: E402
from portal.sandbox.bmc.seed import seed_hardware  # noqa: E402
from portal.sandbox.provider_seed import register_sandbox_provider  # noqa: E402
from portal.sandbox.storage import give_storage_quotas  # noqa: E402
from portal.sitefile.applying import apply_site  # noqa: E402
from scheduling import queues  # noqa: E402
from scheduling.actions.policy import request_policy  # noqa: E402
from tenants.access import Actor  # noqa: E402
from tenants.actions.tenants import update_tenant  # noqa: E402
from tenants.actions.tokens import MOST_DAYS, create_token  # noqa: E402
from tenants.models import ChangeRequest, Membership, Tenant, Token, User  # noqa: E402

SANDBOX = Actor(rule="the sandbox sets itself up")
CLUSTERS: dict[str, dict[str, object]] = {
    "hq": {"description": "Training and evaluation", "region": "eu", "queue_threshold": 2},
    "campus": {"description": "Inference and notebooks", "region": "uk"},
    "standby": {"description": "Failover", "region": "eu", "standby": True},
}
LINKS: dict[tuple[str, str], dict[str, object]] = {
    ("hq", "campus"): {"gbps": 10},  # not trusted, so that its moves are encrypted
    ("hq", "standby"): {"gbps": 100, "trusted": True},
    ("campus", "standby"): {"gbps": 1, "trusted": True},
}
VOLUME = "shared"
DEMO_TENANTS = ("aurora", "northfield")
STAFF = "staff@moorage.example"
TOKEN_NAME = "The sandbox's own"
PATIENCE_SECONDS = 180


def _wait_until(outstanding: Callable[[], str]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while problem := outstanding():
        if time.monotonic() > deadline:
            sys.exit(problem)
        time.sleep(0.1)


def _join_clusters(addresses: Mapping[str, str]) -> None:
    began = timezone.now()
    for name, fields in CLUSTERS.items():
        cluster = Cluster.objects.filter(name=name).first() or join_cluster(
            SANDBOX, name, observe_only=False, **fields
        )
        update_cluster(SANDBOX, cluster, address=addresses[name])
        queues.wake(queues.WATCH_CLUSTER, queues.site(name), name)
    ours = Cluster.objects.filter(name__in=CLUSTERS)
    silent = ours.exclude(state=Cluster.State.ONLINE, last_seen_at__gte=began)
    _wait_until(lambda: " ".join(f"{c} is not answering. {c.last_error}" for c in silent.all()))


def _describe_links() -> None:
    for ends, fields in LINKS.items():
        link = link_between(*Cluster.objects.filter(name__in=ends))
        if link.gbps is None:
            update_link(SANDBOX, link, **fields)
    for name in CLUSTERS:
        queues.wake(queues.MEASURE_LINKS, queues.site(name), name)


def _wait_for_round_trips() -> None:
    """Nothing moves over a link that has not been measured. One that can't be doesn't stop the sandbox."""
    ours = Link.objects.filter(one__name__in=CLUSTERS, other__name__in=CLUSTERS)
    untried = ours.filter(latency_ms=None, last_error="")
    _wait_until(lambda: " ".join(f"The link from {link} has not been measured." for link in untried.all()))


def _mount_volume(folder: str) -> None:
    """The sandbox's folder may have moved since its last start, and a cluster may have joined again."""
    volume = Volume.objects.filter(name=VOLUME).first() or create_volume(
        SANDBOX, VOLUME, kind=Volume.Kind.NFS, path=folder, public=True
    )
    mounts = {*CLUSTERS, *(cluster.name for cluster in volume.clusters.all())}
    home = None if volume.home else "hq"
    update_volume(SANDBOX, volume, path=folder, state_path=folder, clusters=mounts, home=home)


def _logo(tenant: Tenant) -> bytes:
    image = Image.new("RGBA", (256, 256))
    draw = ImageDraw.Draw(image)
    draw.rounded_rectangle((0, 0, 255, 255), 56, tenant.brand.color)
    if tenant.slug == DEMO_TENANTS[0]:
        for inset in (40, 72, 104):
            draw.arc((inset, inset + 40, 256 - inset, 296 - inset), 180, 360, "white", 18)
    else:
        draw.polygon([(128, 44), (184, 204), (128, 168), (72, 204)], "white")
    encoded = io.BytesIO()
    image.save(encoded, "PNG")
    return encoded.getvalue()


@transaction.atomic
def _first_start(staff_token: str, password: str) -> None:
    staff = User.objects.create(email=STAFF, is_superuser=True)
    create_token(SANDBOX, staff, None, name=TOKEN_NAME, days=MOST_DAYS, secret=staff_token)
    apply_site(SANDBOX, Path(__file__).with_name("demo.yaml").read_bytes())
    for tenant in Tenant.objects.filter(slug__in=DEMO_TENANTS):
        update_tenant(SANDBOX, tenant, logo=_logo(tenant))
    User.objects.update(password=make_password(password))


def _agree_on_policy() -> None:
    automatic = Cluster.objects.filter(name__in=CLUSTERS, policy_approval=Cluster.Approval.AUTOMATIC)
    ids = [request.pk for request in request_policy(SANDBOX, "The sandbox started", automatic)]
    requests = ChangeRequest.objects.filter(pk__in=ids)
    _wait_until(lambda: " ".join(f"{r}: {r.result}" for r in requests.filter(state__in=ChangeRequest.OPEN)))
    if failed := requests.filter(state=ChangeRequest.State.FAILED).first():
        sys.exit(f"{failed}: {failed.result}")


def _logins() -> list[dict[str, str]]:
    logins: dict[int, dict[str, str]] = {}
    demo = Membership.objects.filter(tenant__slug__in=DEMO_TENANTS).exclude(user__password__startswith="!")
    for member in demo.select_related("tenant", "user"):
        login = {"url": f"{member.tenant.portal_url}/", "email": member.user.email, "role": member.role}
        logins.setdefault(member.user_id, login)
    return [*logins.values(), {"url": f"{settings.URL_BASE}/admin/", "email": STAFF, "role": "staff"}]


def main() -> None:
    given = json.load(sys.stdin)
    with SANDBOX.scope():
        _join_clusters(given["addresses"])
        _describe_links()
        _mount_volume(given["volume"])
        if not User.objects.filter(email=STAFF).exists():
            _first_start(given["staff_token"], given["password"])
        seed_hardware(given["bmc"])
        register_sandbox_provider(SANDBOX)
        give_storage_quotas(SANDBOX)
        own = Token.objects.filter(user__email=STAFF, name=TOKEN_NAME)
        own.update(expires_at=timezone.now() + timedelta(days=MOST_DAYS))
        _agree_on_policy()
        _wait_for_round_trips()
        print(json.dumps({"logins": _logins()}))


if __name__ == "__main__":
    main()
