"""Which weights to give up: GreedyDual-Size-Frequency, with the seconds of a reload as the cost."""

from typing import List, NamedTuple, Optional, Sequence, Tuple


class Record(NamedTuple):
    name: str
    size: int = 0
    seconds: float = 0  # that fetching and converting took
    uses: int = 0
    credit: float = 0  # the lowest goes first


def used(record: Record, clock: float) -> Record:
    """The clock rises with each eviction, so that what was popular long ago doesn't stay for ever."""
    uses = record.uses + 1
    seconds_per_gb = max(record.seconds, 1) / max(record.size / 1e9, 0.001)
    return record._replace(uses=uses, credit=clock + uses * seconds_per_gb)


def choose(idle: Sequence[Record], needed: int, clock: float) -> Optional[Tuple[List[Record], float]]:
    """What to evict to free `needed` bytes, and the clock after that. None if all of it is too little."""
    victims: List[Record] = []
    for record in sorted(idle, key=lambda record: (record.credit, record.name)):
        if needed > 0:
            victims.append(record)
            needed -= record.size
    if needed > 0:
        return None
    # A large victim may have made some of the smaller ones before it unnecessary.
    for record in victims[::-1]:
        if record.size <= -needed:
            victims.remove(record)
            needed += record.size
    return victims, max([clock, *(record.credit for record in victims)])
