"""Which nodes share a switch, from `scontrol show topology`."""

from contextlib import suppress

from federation.slurm import hostlist


def read_topology(text: str) -> dict[str, str]:
    """The node list of each leaf switch, or of each base block under topology/block.

    It only steers placement, so a line that can't be read is left out and doesn't fail the survey.
    """
    leaves = {}
    for line in text.splitlines():
        fields = dict(word.split("=", 1) for word in line.split() if "=" in word)
        name = fields.get("SwitchName") if fields.get("Level") == "0" else fields.get("BlockName")
        with suppress(ValueError):
            if name and hostlist.expand(fields.get("Nodes", "")):
                leaves[name] = fields["Nodes"]
    return leaves
