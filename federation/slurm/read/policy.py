"""QOS, associations and users, from `sacctmgr --parsable2 show` with its header, or from JSON."""

from collections.abc import Mapping
from typing import Any

from federation.slurm.read import tres, values
from federation.slurm.read.answers import Entry, Row, entries, is_json, reading, rows
from federation.slurm.records import Association, Qos, UserAccount

# Each limit by a name that sacctmgr takes both in `format=` and in `set`, with its place in the JSON
_QOS_LIMITS = {
    "GrpTRES": "max.tres.total",
    "GrpTRESMins": "max.tres.minutes.total",
    "GrpTRESRunMins": "max.tres.minutes.per.qos",
    "GrpJobs": "max.active_jobs.count",
    "GrpJobsAccrue": "max.active_jobs.accruing",
    "GrpSubmit": "max.jobs.count",
    "GrpWall": "max.wall_clock.per.qos",
    "MaxTRES": "max.tres.per.job",
    "MaxTRESPerNode": "max.tres.per.node",
    "MaxTRESMins": "max.tres.minutes.per.job",
    "MaxTRESPU": "max.tres.per.user",
    "MaxTRESPA": "max.tres.per.account",
    "MaxTRESRunMinsPU": "max.tres.minutes.per.user",
    "MaxTRESRunMinsPA": "max.tres.minutes.per.account",
    "MaxJobsPU": "max.jobs.active_jobs.per.user",
    "MaxJobsPA": "max.jobs.active_jobs.per.account",
    "MaxJobsAccruePU": "max.accruing.per.user",
    "MaxJobsAccruePA": "max.accruing.per.account",
    "MaxSubmitJobsPU": "max.jobs.per.user",
    "MaxSubmitJobsPA": "max.jobs.per.account",
    "MinTRES": "min.tres.per.job",
    "MinPrioThres": "min.priority_threshold",
}
_ASSOCIATION_LIMITS = {
    "GrpTRES": "max.tres.total",
    "GrpTRESMins": "max.tres.group.minutes",
    "GrpTRESRunMins": "max.tres.group.active",
    "GrpJobs": "max.jobs.per.count",
    "GrpJobsAccrue": "max.jobs.per.accruing",
    "GrpSubmit": "max.jobs.per.submitted",
    "GrpWall": "max.per.account.wall_clock",
    "MaxTRES": "max.tres.per.job",
    "MaxTRESPerNode": "max.tres.per.node",
    "MaxTRESMins": "max.tres.minutes.per.job",
    "MaxJobs": "max.jobs.active",
    "MaxJobsAccrue": "max.jobs.accruing",
    "MaxSubmit": "max.jobs.total",
    "MaxWall": "max.jobs.per.wall_clock",
    "MinPrioThres": "min.priority_threshold",
}
# sacctmgr prints these two under headers that its own `set` refuses.
_HEADERS = {"MaxSubmitJobsPU": "MaxSubmitPU", "MaxSubmitJobsPA": "MaxSubmitPA"}
_QOS_FLAGS = {
    "DENY_LIMIT": "DenyOnLimit",
    "ENFORCE_USAGE_THRESHOLD": "EnforceUsageThreshold",
    "NO_DECAY": "NoDecay",
    "NO_RESERVE": "NoReserve",
    "OVERRIDE_PARTITION_QOS": "OverPartQOS",
    "PARTITION_MAXIMUM_NODE": "PartitionMaxNodes",
    "PARTITION_MINIMUM_NODE": "PartitionMinNodes",
    "PARTITION_TIME_LIMIT": "PartitionTimeLimit",
    "RELATIVE": "Relative",
    "REQUIRED_RESERVATION": "RequiresReservation",
    "USAGE_FACTOR_SAFE": "UsageFactorSafe",
}

QOS_FIELDS = (
    "Name",
    "Priority",
    "Preempt",
    "PreemptMode",
    "GraceTime",
    "PreemptExemptTime",
    "MaxWall",
    "Flags",
    "UsageFactor",
    "LimitFactor",
    *_QOS_LIMITS,
)
ASSOCIATION_FIELDS = ("Account", "User", "Partition", "ParentName", "QOS", "DefaultQOS", *_ASSOCIATION_LIMITS)
USER_FIELDS = ("User", "Account", "DefaultAccount")


def read_qos(text: str) -> list[Qos]:
    with reading("its QOS"):
        if is_json(text):
            return [_qos_from_entry(entry) for entry in entries(text, "qos")]
        return [_qos_from_row(row) for row in rows(text, needs=("name", "priority"))]


def read_associations(text: str) -> list[Association]:
    with reading("its associations"):
        if is_json(text):
            return [_association_from_entry(entry) for entry in entries(text, "associations")]
        return [_association_from_row(row) for row in rows(text, needs=("account", "user"))]


def read_user_accounts(text: str) -> list[UserAccount]:
    """Each pair of user and account once, though a user may have an association for each partition."""
    with reading("its users"):
        found = (
            UserAccount(row["user"], account, _either(row, "Def Acct", "DefaultAccount"))
            for row in rows(text, needs=("user", "account"))
            for account in values.words(row["account"])
        )
        return list(dict.fromkeys(found))


def _qos_from_row(row: Row) -> Qos:
    return Qos(
        name=row["name"],
        priority=values.count(row["priority"]) or 0,
        preempts=frozenset(values.words(row.get("preempt"))),
        preempt_mode=row.get("preemptmode", "").lower() or "cluster",
        grace_seconds=values.seconds(row.get("gracetime", "")) or 0,
        exempt_seconds=values.seconds(row.get("preemptexempttime", "")) or 0,
        max_minutes=values.minutes(row.get("maxwall", "")),
        flags=frozenset(values.words(row.get("flags"))),
        limits=_limits_in_row(row, _QOS_LIMITS) | _factors(row.get("usagefactor"), row.get("limitfactor")),
    )


def _qos_from_entry(entry: Entry) -> Qos:
    limits, preempt = entry["limits"], entry["preempt"]
    modes = [mode.lower() for mode in preempt["mode"] if mode != "DISABLED"]
    return Qos(
        name=entry["name"],
        priority=values.number(entry["priority"]) or 0,
        preempts=frozenset(preempt["list"]),
        preempt_mode=",".join(modes) or "cluster",
        grace_seconds=values.number(limits["grace_time"]) or 0,
        exempt_seconds=values.number(preempt["exempt_time"]) or 0,
        max_minutes=values.number(_find(limits, "max.wall_clock.per.job")),
        flags=frozenset(_QOS_FLAGS.get(flag, flag) for flag in entry["flags"]),
        limits=_limits_in_entry(limits, _QOS_LIMITS)
        | _factors(_decimal(entry["usage_factor"]), _decimal(limits["factor"])),
    )


def _association_from_row(row: Row) -> Association:
    return Association(
        account=row["account"],
        user=row["user"],
        partition=row.get("partition", ""),
        parent="" if row["user"] else _either(row, "Par Name", "ParentName"),
        qos=frozenset(values.words(row.get("qos"))),
        default_qos=_either(row, "Def QOS", "DefaultQOS"),
        limits=_limits_in_row(row, _ASSOCIATION_LIMITS),
    )


def _association_from_entry(entry: Entry) -> Association:
    return Association(
        account=entry["account"],
        user=values.string(entry["user"]),
        partition=values.string(entry["partition"]),
        parent="" if entry["user"] else values.string(entry["parent_account"]),
        qos=frozenset(entry["qos"]),
        default_qos=values.string(entry["default"]["qos"]),
        limits=_limits_in_entry(entry, _ASSOCIATION_LIMITS),
    )


def _either(row: Row, short: str, full: str) -> str:
    """A column whose header some releases abbreviate."""
    return row.get(short.lower()) or row.get(full.lower(), "")


def _limits_in_row(row: Row, names: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name in names if (value := _either(row, _HEADERS.get(name, name), name))}


def _limits_in_entry(entry: Entry, places: Mapping[str, str]) -> dict[str, str]:
    limits = {}
    for name, place in places.items():
        value = _find(entry, place)
        if isinstance(value, list):
            limits[name] = tres.from_json(value)
        elif (amount := values.number(value)) is not None:
            limits[name] = _clock(amount) if name.endswith("Wall") else str(amount)
    return {name: value for name, value in limits.items() if value}


def _factors(usage: str | None, limit: str | None) -> dict[str, str]:
    factors = {}
    if usage and float(usage) != 1:
        factors["UsageFactor"] = usage
    if limit:
        factors["LimitFactor"] = limit
    return factors


def _find(entry: Entry, place: str) -> Any:
    """The value at a dotted path, or None in a release that lacks it."""
    found: Any = entry
    for key in place.split("."):
        found = (found or {}).get(key)
    return found


def _decimal(value: Entry) -> str:
    return f"{value['number']:f}" if value["set"] and not value["infinite"] else ""


def _clock(minutes: int) -> str:
    days, rest = divmod(minutes, 24 * 60)
    return f"{f'{days}-' if days else ''}{rest // 60:02}:{rest % 60:02}:00"
