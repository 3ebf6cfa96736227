"""Lists of trackable resources, such as `cpu=8,mem=64G,gres/gpu=1`."""

from federation.slurm.read import values
from federation.slurm.read.answers import Entry


def amounts(text: str) -> dict[str, str]:
    return dict(item.split("=", 1) for item in values.words(text))


def megabytes(amount: str) -> int:
    """Of memory, such as `8000M` or `312.50G`."""
    unit = amount[-1:] if amount[-1:].isalpha() else ""
    return round(float(amount.removesuffix(unit) or 0) * values.UNITS[unit or "M"] / values.UNITS["M"])


def from_json(items: list[Entry]) -> str:
    """The text form of the list that slurmdbd's JSON has. Memory stays a bare number of MiB."""
    return ",".join(
        f"{'/'.join(filter(None, (item['type'], item.get('name'))))}={amount}"
        for item in items
        if (amount := values.number(item["count"])) is not None
    )
