"""The site worker's duties on a cluster that is only observed: say what would change, and change nothing."""

from dataclasses import asdict

from django.db.models import Exists
from django.utils import timezone

from federation.actions.discovery import record_survey
from federation.actions.holds import change_for, wanted_reasons
from federation.adoption.accounts import moorages_names
from federation.adoption.examining import examine
from federation.adoption.gaps import find_gaps, name_gaps
from federation.models import Cluster
from federation.slurm.driver import Slurm
from federation.slurm.errors import SlurmError
from scheduling.models import ClusterPolicy
from scheduling.site.reconciling import compare
from tenants.actions.requests import due_requests
from tenants.models import ChangeRequest


def turn_down_requests(cluster: Cluster, kind: str) -> None:
    """They aren't kept for later, or managing it would begin with last month's power commands."""
    why = f"{cluster} is only observed, so nothing was changed."
    still = Exists(Cluster.objects.filter(pk=cluster.pk, membership=Cluster.Membership.OBSERVED))
    due_requests(cluster.name, [kind]).filter(still).update(
        state=ChangeRequest.State.REJECTED, result=why, finished_at=timezone.now()
    )


def _node_changes(cluster: Cluster) -> list[str]:
    wanted = wanted_reasons(cluster)
    return [
        f"Drain {node.name}: {reason}" if reason else f"Resume {node.name}"
        for node in cluster.nodes.order_by("name")
        if (reason := change_for(node.state, node.reason, wanted.get(node.name, ""))) is not None
    ]


def record_preview(cluster: Cluster, slurm: Slurm) -> None:
    began, gaps, changes, error = timezone.now(), [], [], ""
    try:
        found = examine(slurm)
        record_survey(cluster, found.survey)
        gaps = find_gaps(found, slurm.access)
        gaps = name_gaps(moorages_names(cluster.name, slurm.policy().policy)) + gaps
        changes = compare(cluster, slurm).changes + _node_changes(cluster)
    except SlurmError as failure:
        error = str(failure)
    preview = {"at": began.isoformat(), "changes": changes, "gaps": list(map(asdict, gaps)), "error": error}
    ClusterPolicy.objects.update_or_create(cluster=cluster, defaults={"preview": preview})
