"""Every sbatch option that Moorage knows, and what becomes of it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from scheduling.sbatch import values
from scheduling.sbatch.arrays import parse_array
from scheduling.sbatch.constraints import check_constraint
from scheduling.sbatch.dependencies import parse_dependency
from scheduling.sbatch.gres import parse_gpus, parse_gres, parse_tres_per_task
from scheduling.sbatch.values import matching

Check = Callable[[str], object]


class Arity(Enum):
    FLAG = auto()
    VALUE = auto()
    OPTIONAL = auto()  # a value counts only when it is attached


class Fate(Enum):
    PASSED = auto()  # to sbatch, in JobSpec.options
    READ = auto()  # into a field of JobSpec
    POLICY = auto()
    DROPPED = auto()


@dataclass(frozen=True, slots=True)
class Option:
    fate: Fate
    arity: Arity = Arity.VALUE
    check: Check = str
    reason: str = ""  # why it is dropped


def _passed(check: Check, arity: Arity = Arity.VALUE) -> Option:
    return Option(Fate.PASSED, arity, check)


def _read(check: Check) -> Option:
    return Option(Fate.READ, check=check)


def _dropped(reason: str, *names: str) -> dict[str, Option]:
    """As in a usage line, `name=` takes a value and `name[=]` may."""
    arities = {"": Arity.FLAG, "=": Arity.VALUE, "[=]": Arity.OPTIONAL}
    return {
        name.rstrip("[=]"): Option(Fate.DROPPED, arities[name[len(name.rstrip("[=]")) :]], reason=reason)
        for name in names
    }


def _one_of(*choices: str) -> Check:
    return matching("|".join(choices), f"Give one of {', '.join(choices)}.")


def _list_of(item: str, fix: str) -> Check:
    return matching(f"(?:{item})(?:,(?:{item}))*", fix)


_FLAG = Option(Fate.PASSED, Arity.FLAG)
_text = matching(r".{0,1024}", "Keep it to 1024 characters.")
_filled = matching(r".+", "Give it a value.")
_MASKS = r"[0-9a-fA-Fx*]+(?:,[0-9a-fA-Fx*]+)*"
_SPREAD = r"(?::(?:\*|block|f?cyclic)){0,2}"

_PASSED = {
    "nodes": _passed(values.parse_nodes),
    "ntasks": _passed(values.parse_number),
    "ntasks-per-node": _passed(values.parse_short),
    "ntasks-per-socket": _passed(values.parse_short),
    "ntasks-per-core": _passed(values.parse_short),
    "ntasks-per-gpu": _passed(values.parse_short),
    "cpus-per-task": _passed(values.parse_short),
    "cpus-per-gpu": _passed(values.parse_short),
    "mincpus": _passed(values.parse_short),
    "sockets-per-node": _passed(values.parse_short),
    "cores-per-socket": _passed(values.parse_short),
    "threads-per-core": _passed(values.parse_short),
    "extra-node-info": _passed(
        matching(r"(?:\*|[1-9]\d{0,3})(?::(?:\*|[1-9]\d{0,3})){0,2}", "Give sockets[:cores[:threads]].")
    ),
    "mem": _passed(values.parse_megabytes),
    "mem-per-cpu": _passed(values.parse_megabytes),
    "mem-per-gpu": _passed(values.parse_megabytes),
    "tmp": _passed(values.parse_megabytes),
    "gres": _passed(parse_gres),
    "gpus": _passed(parse_gpus),
    "gpus-per-node": _passed(parse_gpus),
    "gpus-per-socket": _passed(parse_gpus),
    "gpus-per-task": _passed(parse_gpus),
    "gres-flags": _passed(
        _list_of(
            "(?i:(?:enforce|disable)-binding|(?:one-task|multiple-tasks)-per-sharing|allow-task-sharing)",
            "Give enforce-binding or disable-binding.",
        )
    ),
    "gpu-bind": _passed(
        matching(
            rf"(?:verbose,)?(?:closest|none|(?:single|per_task):\d+|(?:map|mask)_gpu:{_MASKS})|verbose",
            "Give closest, none, single:N, per_task:N, map_gpu:LIST or mask_gpu:LIST.",
        )
    ),
    "mem-bind": _passed(
        _list_of(
            rf"q(?:uiet)?|v(?:erbose)?|no(?:ne)?|rank|local|(?:no)?sort|p(?:refer)?|(?:map|mask)_mem:{_MASKS}",
            "Give none, rank, local, prefer, map_mem:LIST or mask_mem:LIST.",
        )
    ),
    "distribution": _passed(
        matching(
            rf"(?i:(?:(?:\*|block|cyclic){_SPREAD}|plane=[1-9]\d{{0,3}})(?:,(?:no)?pack)?|(?:no)?pack)",
            "Give block, cyclic or plane=N, such as block:cyclic.",
        )
    ),
    "hint": _passed(
        _list_of(
            "compute_bound|memory_bound|(?:no)?multithread",
            "Give compute_bound, memory_bound, multithread or nomultithread.",
        )
    ),
    "exclusive": _passed(_one_of("exclusive", "user", "mcs", "topo"), Arity.OPTIONAL),
    "nice": _passed(values.parse_nice, Arity.OPTIONAL),
    "no-kill": _passed(_one_of("off", "no"), Arity.OPTIONAL),
    "propagate": _passed(
        _list_of(
            "(?i:ALL|NONE|AS|CORE|CPU|DATA|FSIZE|MEMLOCK|NOFILE|NPROC|RSS|STACK)",
            "Give ALL, NONE or limits such as STACK,MEMLOCK.",
        ),
        Arity.OPTIONAL,
    ),
    "signal": _passed(values.check_signal),
    "begin": _passed(values.check_moment),
    "deadline": _passed(values.check_moment),
    "time-min": _passed(values.parse_minutes),
    "switches": _passed(values.check_switches),
    "open-mode": _passed(matching(r"[aAtT][a-zA-Z]*", "Give append or truncate.")),
    "input": _passed(_filled),
    "licenses": _passed(
        matching(r"[\w.@-]+(?:[:*]\d{1,9})?(?:[,|][\w.@-]+(?:[:*]\d{1,9})?)*", "Give a list of name[:count].")
    ),
    "wait-all-nodes": _passed(_one_of("0", "1")),
    **dict.fromkeys(("contiguous", "overcommit", "spread-job", "use-min-nodes"), _FLAG),
}

_PYXIS = {
    "container-image": _read(matching(r"\S{1,1024}", "Give an image such as ubuntu:24.04, or a .sqsh file.")),
    "container-mounts": _passed(_list_of(r"[^,:]+(?::[^,:]+){0,2}", "Give a list of SOURCE:TARGET[:FLAGS].")),
    **{f"container-{name}": _passed(_filled) for name in ("workdir", "name", "save", "env")},
    **{f"container-{name}": _FLAG for name in ("writable", "readonly", "entrypoint-log")},
    **{
        f"{prefix}container-{name}": _FLAG
        for name in ("mount-home", "remap-root", "entrypoint")
        for prefix in ("", "no-")
    },
}

_READ = {
    **dict.fromkeys(("job-name", "chdir", "output", "error"), _read(_text)),
    **dict.fromkeys(("requeue", "no-requeue", "ignore-pbs"), Option(Fate.READ, Arity.FLAG)),
    **dict.fromkeys(("nodelist", "exclude"), _read(values.parse_hosts)),
    "time": _read(values.parse_minutes),
    "array": _read(parse_array),
    "dependency": _read(parse_dependency),
    "constraint": _read(check_constraint),
    "export": _read(values.parse_exports),
    "mail-type": _read(values.parse_mail_types),
    "tres-per-task": _read(parse_tres_per_task),
}

_POLICY = dict.fromkeys(("account", "partition", "qos", "reservation", "clusters"), Option(Fate.POLICY))

_LATER = _dropped(
    "not every release of Slurm that Moorage drives has it",
    *("consolidate-segments", "container-id=", "extra=", "oom-kill-step[=]", "resv-ports[=]", "segment="),
    *("spread-segments", "stepmgr", "tres-bind="),
)

_DROPPED = {
    **_dropped("a job runs as the member who submits it", "uid=", "gid="),
    **_dropped("the script itself is what runs", "wrap="),
    **_dropped(
        "Moorage submits and follows the job itself",
        *("wait", "hold", "test-only", "parsable", "quiet", "verbose", "help", "usage", "version"),
    ),
    **_dropped("Moorage ends a workload whose dependency can't be met", "kill-on-invalid-dep="),
    **_dropped("Moorage keeps its own tag in the job's comment", "comment="),
    **_dropped("priority comes from the contract and the tier", "priority="),
    **_dropped("usage is accounted by project", "wckey=", "mcs-label="),
    **_dropped("mail goes to the member who submits the workload", "mail-user="),
    **_dropped(
        "variables are set with --export=NAME=VALUE or in the script", "get-user-env[=]", "export-file="
    ),
    **_dropped("Moorage can't read the file. Use --nodelist", "nodefile="),
    **_dropped("Moorage chooses the cluster", "cluster-constraint="),
    **_dropped("only --constraint is used to choose nodes", "prefer=", "batch="),
    **_dropped("containers run through Pyxis. Use --container-image", "container="),
    **_dropped("jobs don't share the CPUs that they are given", "oversubscribe"),
    **_dropped("burst buffers aren't offered", "bb=", "bbf="),
    **_dropped(
        "the operator decides how nodes are set up",
        *("acctg-freq=", "context=", "core-spec=", "cpu-freq=", "delay-boot=", "gpu-freq=", "network="),
        *("power=", "profile=", "reboot", "thread-spec="),
    ),
}

OPTIONS = _PASSED | _PYXIS | _READ | _POLICY | _DROPPED | _LATER
LATER_OPTIONS = frozenset({*_LATER, "tres-per-task"})  # since 22.05
ALIASES = {"cluster": "clusters", "tasks-per-node": "ntasks-per-node", "ntasks-per-tres": "ntasks-per-gpu"}

SHORT_NAMES = {
    "A": "account",
    "a": "array",
    "B": "extra-node-info",
    "b": "begin",
    "C": "constraint",
    "c": "cpus-per-task",
    "D": "chdir",
    "d": "dependency",
    "e": "error",
    "F": "nodefile",
    "G": "gpus",
    "H": "hold",
    "h": "help",
    "i": "input",
    "J": "job-name",
    "k": "no-kill",
    "L": "licenses",
    "M": "clusters",
    "m": "distribution",
    "N": "nodes",
    "n": "ntasks",
    "O": "overcommit",
    "o": "output",
    "p": "partition",
    "Q": "quiet",
    "q": "qos",
    "S": "core-spec",
    "s": "oversubscribe",
    "t": "time",
    "V": "version",
    "v": "verbose",
    "W": "wait",
    "w": "nodelist",
    "x": "exclude",
}
