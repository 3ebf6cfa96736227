"""`moorage hardware`: machines, racks and their BMCs."""

import click

from portal.cli.idle import idle, idle_policy
from portal.cli.machines import COMMANDS
from portal.cli.probe import probe
from portal.cli.racks import rack, site


@click.group(commands=[*COMMANDS, site, rack, idle, idle_policy, probe])
def hardware() -> None:
    """Machines, racks and their BMCs."""
