"""What keeps a process from moving live, as far as that is known before anything is disturbed."""

import re

from federation.catalogue import recognise
from federation.models import Cluster
from scheduling.models import Attempt, Move, Workload
from scheduling.moves.abilities import OTHER_WAYS, mismatch
from scheduling.moves.orders import Report
from scheduling.placement.fit import is_of_model
from scheduling.reading.fleet import Fleet
from scheduling.sbatch import JobSpec

# As a command, and not as a word in a comment or a message.
STARTS_STEPS = re.compile(
    r"(?:^|^[^#\n]*?(?:[;&|(`]|\b(?:exec|then|do|else|time)[ \t]))[ \t]*(?:/\S*/)?srun(?:\s|$)", re.MULTILINE
)
MOST_OF_A_LINE = 1000
NO_SHARED_FILES = (
    "A live move needs its files on a volume that both clusters mount, and its state folder is on none."
)
UNHEARD = "Its job has not yet said what its node can do. Try again in a moment."


def is_live(workload: Workload) -> bool:
    return workload.movable == Workload.Movable.LIVE


def is_slice(gpu_model: str) -> bool:
    card = recognise(gpu_model)
    return card is not None and card.family.endswith("mig")


def why_never_live(spec: JobSpec, *, container: bool, gpu_model: str) -> str:
    """For a submission. Empty when it may be movable live."""
    if spec.shape.nodes > 1:
        why = f"A live move takes the processes of one node, and this asks for {spec.shape.nodes}."
    elif container:
        why = "A live move can't take a container."
    elif any(STARTS_STEPS.search(line[:MOST_OF_A_LINE]) for line in spec.script.splitlines()):
        why = "A live move can't take job steps, which are Slurm's processes. Start the program without srun."
    elif is_slice(gpu_model):
        why = "A live move can't take a MIG slice."
    else:
        return ""
    return f"{why} {OTHER_WAYS}"


def chip_of(fleet: Fleet, source: Attempt) -> str:
    """By the catalogue's name where it has one, since each site has its own."""
    card = fleet.cards.get((source.cluster_id, source.gpu_model))
    return card.name if card and card.vendor else source.gpu_model


def why_it_stays(source: Attempt) -> str:
    """What holds it, wherever it would go."""
    if (abilities := Report.of(source).abilities) is None:
        return UNHEARD
    if abilities.why_not:
        return f"Its node can't make live moves. {abilities.why_not}"
    if source.workload.gpus and is_slice(source.gpu_model):
        return f"A live move can't take a MIG slice. {OTHER_WAYS}"
    return ""


def why_not_to(fleet: Fleet, source: Attempt, to: Cluster) -> str:
    if to != source.cluster and not source.workload.state_volume_id:
        return NO_SHARED_FILES
    chip, pools = chip_of(fleet, source), [pool for pool in fleet.pools if pool.place.cluster == to.name]
    if source.workload.gpus and not any(is_of_model(pool, chip) for pool in pools):
        return f"A live move needs the same GPU chip, and {to} has no {chip}. {OTHER_WAYS}"
    return ""


def why_unfit(source: Attempt, destination: Attempt) -> str:
    """Known only once the destination's job has probed the node that Slurm gave it."""
    here, there = Report.of(source).abilities, Report.of(destination).abilities
    return mismatch(here, there) if here and there else ""


def found_unfit(source: Attempt) -> dict[int, str]:
    """By cluster, what this attempt's last move there found. Moorage doesn't choose those again."""
    moves = Move.objects.filter(workload=source.workload_id, source=source).select_related("destination")
    last = {move.to_id: why_unfit(source, move.destination) for move in moves if move.destination}
    return {cluster: why for cluster, why in last.items() if why}
