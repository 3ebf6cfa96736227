"""The warning that the holder of idle GPUs gets."""

from django.core.mail import EmailMessage
from django.db.models import Q, QuerySet
from django.template.loader import render_to_string
from django.utils import timezone

from federation.charts import as_png, trace
from scheduling.actions.idling import finding
from scheduling.models import Workload
from scheduling.models.telemetry import GpuUse, IdleSpell
from tenants.mail import Picture, branded
from tenants.models import Membership, Role


def _recipients(workload: Workload) -> list[str]:
    """For a job with no known owner, its project's admins and its tenant's owners."""
    if workload.user and workload.user.is_active:
        return [workload.user.email]
    in_charge = Q(project=workload.project, role=Role.ADMIN) | Q(role=Role.OWNER)
    members = Membership.objects.filter(in_charge, tenant=workload.project.tenant, user__is_active=True)
    return sorted(set(members.values_list("user__email", flat=True)))


def idle_warning(spell: IdleSpell) -> EmailMessage:
    workload, tenant = spell.attempt.workload, spell.attempt.workload.project.tenant
    emulated = GpuUse.objects.filter(attempt=spell.attempt, emulated=True).exists()
    title = "GPU utilisation" + " (emulated)" * emulated
    drawn = trace(list(spell.attempt.samples.all()), "utilisation", title, "%", timezone.now())
    context = {"spell": spell, "workload": workload, "finding": finding(spell), "emulated": emulated}
    return branded(
        tenant,
        _recipients(workload),
        f"{workload.name} holds GPUs that it isn't using ({workload})",
        render_to_string("mail/idle_gpus.txt", context),
        f"{tenant.portal_url}/workloads/{workload}/",
        "See its charts",
        Picture(as_png(drawn), f"A chart of its {title}") if drawn else None,
    )


def mark_mailed(spells: QuerySet[IdleSpell]) -> object:
    return spells.update(mail_due=False, mailed_at=timezone.now())
