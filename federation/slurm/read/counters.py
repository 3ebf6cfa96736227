"""The limits that the controller is enforcing, with their use, from `scontrol --oneliner show assoc_mgr`."""

import re

from federation.slurm.errors import Unreadable
from federation.slurm.records import Counter, Counters

_ASSOCIATION = re.compile(r"ClusterName=\S* Account=(\S*) UserName=([^\s(]*)\S* Partition=(\S*) ")
_QOS = re.compile(r"QOS=([^\s(]*)\(")


def _counter(line: str, tres: str) -> Counter:
    found = re.search(rf" GrpTRES=(?:\S*?,)?{tres}=(N|\d+)\((\d+)\)", line)
    return Counter(None if found[1] == "N" else int(found[1]), int(found[2])) if found else Counter(None, 0)


def read_counters(text: str) -> Counters:
    lines = text.splitlines()
    gpus = {
        (m[1], m[2], m[3]): _counter(line, "gres/gpu") for line in lines if (m := _ASSOCIATION.match(line))
    }
    billing = {m[1]: _counter(line, "billing") for line in lines if (m := _QOS.match(line))}
    # Every cluster has the root account and the normal QOS.
    if not gpus or not billing:
        raise Unreadable(f"Expected the controller's limits, but got {text[:200]!r}")
    return Counters(gpus, billing)
