"""A member's Unix account, and how it stands on each cluster."""

from dataclasses import dataclass

from federation.actions.logins import open_projects, resides
from federation.models import Cluster
from federation.models.logins import LoginCredential
from scheduling.models import ClusterPolicy
from tenants.access import Actor


@dataclass(frozen=True, slots=True)
class Login:
    cluster: str
    takes_keys: bool  # its login nodes have a credential with which to fetch them
    host: str
    problem: str


@dataclass(frozen=True, slots=True)
class UnixAccount:
    name: str
    uid: int | None
    clusters: list[Login]


def own_unix_account(actor: Actor) -> UnixAccount:
    """Its clusters are those that the actor may work on now, in this tenant."""
    tenant, user = actor.member_of, actor.user
    if user is None or actor.onlooker:
        return UnixAccount("", None, [])
    projects = [project for project in open_projects(user) if project.tenant_id == tenant.pk]
    policies = ClusterPolicy.objects.filter(waiting__has_key=user.email)
    problems = {
        cluster: waiting[user.email] for cluster, waiting in policies.values_list("cluster", "waiting")
    }
    hosts = dict(LoginCredential.objects.order_by("host").values_list("cluster", "host"))
    logins = [
        Login(cluster.name, cluster.pk in hosts, hosts.get(cluster.pk, ""), problems.get(cluster.pk, ""))
        for cluster in Cluster.objects.filter(kind=Cluster.Kind.SLURM)
        if any(resides(project, cluster) for project in projects)
    ]
    return UnixAccount(user.unix_name, user.unix_uid, logins)
