from federation.slurm.plan.steps import (
    Found,
    Settings,
    Step,
    grouped,
    limit_settings,
    listed,
    sacctmgr,
    words,
)
from federation.slurm.records import Policy, Qos
from tenants.slurm_names import qos_prefix


def _clock(seconds: int) -> str:
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _spelled(qos: Qos) -> dict[str, str]:
    return {
        "Priority": str(qos.priority),
        "Preempt": listed(qos.preempts) or "''",
        "PreemptMode": qos.preempt_mode,
        "GraceTime": str(qos.grace_seconds),
        "PreemptExemptTime": _clock(qos.exempt_seconds) if qos.exempt_seconds else "-1",
        "MaxWall": "-1" if qos.max_minutes is None else str(qos.max_minutes),
        "Flags": listed(qos.flags) or "-1",
    }


def _changes(wanted: Qos, found: Qos) -> Settings:
    before = _spelled(found)
    changed = {name: value for name, value in _spelled(wanted).items() if value != before[name]}
    return tuple((changed | limit_settings(wanted.limits, found.limits)).items())


def qos_steps(cluster: str, wanted: Policy, found: Found) -> tuple[list[Step], list[Step]]:
    ours = {qos.name: qos for qos in found.policy.qos if qos.name.startswith(qos_prefix(cluster))}
    steps = []
    # A QOS can only be told to preempt one that exists, so the weakest come first.
    ordered = sorted(wanted.qos, key=lambda qos: len(qos.preempts))
    changes = grouped(ordered, lambda q: (q.name in ours, _changes(q, ours.get(q.name, Qos(name=q.name)))))
    for (exists, settings), group in changes.items():
        names, shown = listed(qos.name for qos in group), " ".join(words(settings))
        if not exists:
            steps.append(sacctmgr(f"Add QOS {names}: {shown}", "add", "qos", names, *words(settings)))
        elif settings:
            where = ("modify", "qos", "where", f"name={names}", "set")
            steps.append(sacctmgr(f"Set QOS {names}: {shown}", *where, *words(settings)))
    extra = listed(ours.keys() - {qos.name for qos in wanted.qos})
    return steps, [
        sacctmgr(f"Remove QOS {extra}", "delete", "qos", "where", f"name={extra}")
    ] if extra else []
