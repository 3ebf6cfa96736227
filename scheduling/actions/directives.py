"""The header's options that name things of Moorage's, which count only if those are the project's own."""

import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from scheduling.reading.fleet import Fleet
from scheduling.sbatch import Directive, JobSpec
from scheduling.submission import Submission
from tenants import slurm_names
from tenants.models import Project
from tenants.tiers import Tier

INSTEAD = {
    "account": "the job is charged to its project",
    "partition": "Moorage chooses the partition, from the GPU model",
    "qos": "the QOS follows from the tier",
    "reservation": "the project holds no such reservation",
    "clusters": "there is no such cluster here",
}
FROM_NOW = re.compile(r"now\+(\d{1,7}) *(second|minute|hour|day|week)?s?", re.IGNORECASE)


def _meaning(directive: Directive, project: Project, fleet: Fleet) -> dict[str, str] | None:
    """What a directive asks for if it names something of the project's own, as a plain sbatch would."""
    value, tenant, places = directive.value or "", project.tenant.slug, [pool.place for pool in fleet.pools]
    known: dict[str, dict[str, str]] = {}
    if directive.name == "account":
        known = {project.slurm_account: {}}
    elif directive.name == "clusters":
        known = {name: {"cluster": name} for name in fleet.clusters}
    elif directive.name == "partition":
        known = {slurm_names.model_partition(p.gpu_model): {"gpu_model": p.gpu_model} for p in places}
        known |= {slurm_names.ALL_PARTITION: {}, slurm_names.CPU_PARTITION: {}}
    elif directive.name == "qos":
        known = {
            slurm_names.qos_name(place.cluster, tenant, tier, place.gpu_model): {"tier": tier.value}
            for place in places
            for tier in Tier
        }
        known |= {slurm_names.booked_qos(name, tenant): {} for name in fleet.clusters}
    elif directive.name == "reservation":
        own = [row for row in fleet.reservations.values() if row.project_id == project.pk]
        known = {name: {"reservation": row.pk} for row in own for name in (row.pk, row.slurm_name)}
    return known.get(value)


def with_directives(
    submission: Submission, spec: JobSpec, project: Project, fleet: Fleet, notes: list[str]
) -> Submission:
    """Fill in what the header says and the request doesn't."""
    asked = {"gpu_model": spec.gpu_model} if spec.gpu_model else {}
    for directive in spec.policy:
        if (meaning := _meaning(directive, project, fleet)) is not None:
            asked = meaning | asked
        else:
            # The same words for another tenant's name as for another site's, so neither is given away.
            dropped = f"--{directive.name}={directive.value} was dropped: {INSTEAD[directive.name]}."
            notes.append(f"Line {directive.line}: {dropped}")
    return replace(
        submission,
        tier=submission.tier or asked.get("tier", ""),
        cluster=submission.cluster or asked.get("cluster", ""),
        gpu_model=submission.gpu_model.lower() or asked.get("gpu_model", ""),
        reservation=submission.reservation.removeprefix(slurm_names.PREFIX) or asked.get("reservation", ""),
    )


def read_moment(text: str, now: datetime) -> datetime | None:
    """An ISO time, in UTC unless it says otherwise, or Slurm's `now+2hours`."""
    if relative := FROM_NOW.fullmatch(text):
        ahead = timedelta(**{f"{(relative[2] or 'second').lower()}s": int(relative[1])})
        return now + ahead if ahead.days < 36500 else None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)) if 1970 < moment.year < 9000 else None
