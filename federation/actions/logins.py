"""Who may log in to a cluster with which keys, and the credentials with which its login nodes ask."""

import secrets

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django_scopes import scopes_disabled

from federation.actions.clusters import require_slurm
from federation.models import Cluster
from federation.models.logins import LoginCredential
from tenants.access import Actor
from tenants.actions import audit
from tenants.actions.tokens import LAST_USED_STEP
from tenants.errors import validate_fields
from tenants.identity.doubt import doubted
from tenants.models import Membership, Project, User
from tenants.models.projects import SUBMITTING_ROLES
from tenants.models.ssh_keys import SshKey
from tenants.sealing import digest_of
from tenants.standing import standings


def visible_login_credentials(actor: Actor) -> QuerySet[LoginCredential]:
    actor.require_staff()
    return LoginCredential.objects.select_related("cluster")


@transaction.atomic
def create_login_credential(actor: Actor, cluster: Cluster, host: str = "") -> tuple[LoginCredential, str]:
    """Returns the row, and the secret, which can't be had again. A cluster may have several."""
    actor.require_staff()
    require_slurm(cluster, "login nodes", "cluster")
    secret = f"mgl_{secrets.token_urlsafe(32)}"
    credential = LoginCredential(cluster=cluster, host=host, digest=digest_of(secret), hint=secret[:8])
    validate_fields(credential, ["host"])
    credential.save()
    audit.record(actor, "login_credential.create", credential, None)
    return credential, secret


@transaction.atomic
def revoke_login_credential(actor: Actor, credential: LoginCredential) -> None:
    if visible_login_credentials(actor).filter(pk=credential.pk).delete()[0]:
        audit.record(actor, "login_credential.revoke", credential, None)


def cluster_for_credential(secret: str) -> Cluster | None:
    known = LoginCredential.objects.filter(digest=digest_of(secret), cluster__in=Cluster.objects.all())
    credential, now = known.select_related("cluster").first(), timezone.now()
    if credential and (credential.last_used_at is None or now - credential.last_used_at > LAST_USED_STEP):
        known.update(last_used_at=now)
    return credential.cluster if credential else None


def resides(project: Project, cluster: Cluster) -> bool:
    return (regions := project.allowed_regions) is None or cluster.region in regions


def open_projects(user: User) -> list[Project]:
    """Those in which the user may start work now."""
    roles = Membership.objects.filter(user=user, user__is_active=True, role__in=SUBMITTING_ROLES)
    projects = list(Project.objects.filter(pk__in=roles.values("project")).select_related("tenant"))
    standing = standings({project.tenant for project in projects}, timezone.now())
    return [p for p in projects if not p.expired and not standing[p.tenant_id].barred_because]


@scopes_disabled()
def authorized_keys(cluster: Cluster, unix_name: str, uid: int) -> list[str]:
    """Lines for sshd, for the account that has this name and this uid on the cluster."""
    user = User.objects.exclude(unix_name="").filter(unix_name=unix_name).first()
    closed = cluster.observed or cluster.membership == Cluster.Membership.LEAVING
    if user is None or user.unix_uid not in (None, uid) or closed:
        return []
    tenants = {project.tenant_id for project in open_projects(user) if resides(project, cluster)}
    return sorted(
        set(SshKey.objects.filter(~doubted(), user=user, tenant__in=tenants).values_list("key", flat=True))
    )
