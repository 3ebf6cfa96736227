"""The Unix accounts and projects' groups that a cluster lacks, as steps of its policy."""

import logging
from collections import defaultdict

from django.conf import settings

from federation.models import Cluster
from federation.models.unix_ids import UnixId
from federation.slurm.driver import Slurm
from federation.slurm.errors import SlurmError
from federation.slurm.plan import Step
from federation.slurm.provisioning import UnixAccount, UnixGroup, plan_accounts
from tenants.identity.doubt import withheld
from tenants.models import Membership
from tenants.models.projects import SUBMITTING_ROLES

log = logging.getLogger(__name__)


def why_nameless(email: str) -> str:
    if settings.UNIX_UIDS:
        return f"Waiting for Moorage to allocate a Unix account to {email}, which it does once they sign in."
    return f"Waiting for staff to give {email} a Unix name."


def account_steps(cluster: Cluster, slurm: Slurm) -> tuple[list[Step], dict[str, str]]:
    """Also, by email address, why someone's account can't be created. No failure here holds policy back."""
    if not slurm.access.provision_rules:
        return [], {}
    roles = Membership.objects.filter(role__in=SUBMITTING_ROLES, user__is_active=True)
    staying = cluster.membership != Cluster.Membership.LEAVING
    held = list(roles.exclude(user__unix_name="").select_related("user")) if staying else []
    doubtful = set(roles.filter(withheld()).values_list("pk", flat=True))
    managed = {m.user.email: m.user for m in held if m.user.unix_managed}
    accounts = [UnixAccount(u.unix_name, u.unix_uid) for _, u in sorted(managed.items()) if u.unix_uid]
    try:
        _, wrong = slurm.wrapper.people({m.user.unix_name for m in held})
        members = defaultdict(list)
        for membership in held:
            if membership.user.unix_name not in wrong and membership.pk not in doubtful:
                members[membership.project_id].append(membership.user.unix_name)
        groups = [
            UnixGroup(group.name, group.number, tuple(members[group.project_id]))
            for group in UnixId.objects.exclude(project=None).order_by("number")
        ]
        steps, problems = plan_accounts(slurm, accounts, groups)
    except SlurmError as error:
        log.warning("The Unix accounts of %s can't be checked: %s", cluster, error)
        steps, problems = [], {account.name: str(error) for account in accounts}
    else:
        for name, why in problems.items():
            log.warning("%s can't have %s: %s", cluster, name, why)
    return steps, {
        email: f"The Unix account {user.unix_name} can't be created on {cluster}. {problems[user.unix_name]}."
        for email, user in managed.items()
        if user.unix_name in problems
    }
