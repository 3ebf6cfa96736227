from datetime import UTC, datetime

from federation.slurm import hostlist
from federation.slurm.plan.steps import Found, Step, listed
from federation.slurm.records import Policy, Reservation
from tenants.slurm_names import owned


def _moment(moment: datetime | None) -> str:
    return "now" if moment is None else f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%S}"


def _spelled(reservation: Reservation) -> dict[str, str]:
    return {
        "StartTime": _moment(reservation.starts),
        "EndTime": _moment(reservation.ends),
        "Nodes": hostlist.compress(sorted(reservation.nodes)),
        "Accounts": listed(reservation.accounts),
        "Users": listed(reservation.users),
    }


def _changes(wanted: Reservation, found: Reservation) -> list[str]:
    want, have = _spelled(wanted), _spelled(found)
    if found.starts is None:
        have["StartTime"] = want["StartTime"]  # once it has begun, Slurm won't move it
    elif want["StartTime"] != have["StartTime"]:
        have["EndTime"] = ""  # or Slurm would keep its length, and move its end
    return [
        f"{name}={value}" if value else f"{name}-={have[name]}"
        for name, value in want.items()
        if value != have[name]
    ]


def reservation_steps(wanted: Policy, found: Found) -> tuple[list[Step], list[Step]]:
    ours = {r.name: r for r in found.policy.reservations if owned(r.name)}
    steps = []
    for reservation in wanted.reservations:
        name = f"ReservationName={reservation.name}"
        if existing := ours.pop(reservation.name, None):
            if changed := _changes(reservation, existing):
                description = f"Set reservation {reservation.name}: {' '.join(changed)}"
                steps.append(Step(description, ("scontrol", "update", name, *changed)))
        else:
            settings = [f"{key}={value}" for key, value in _spelled(reservation).items() if value]
            # Jobs that are already there may stay: the reservation's own will preempt them.
            settings.append("Flags=IGNORE_JOBS" + ",MAINT" * reservation.maintenance)
            description = f"Add reservation {reservation.name}: {' '.join(settings)}"
            steps.append(Step(description, ("scontrol", "create", name, *settings)))
    removals = [Step(f"Remove reservation {n}", ("scontrol", "delete", f"ReservationName={n}")) for n in ours]
    return steps, removals
