"""`moorage hardware`: machines, racks and their BMCs."""

import click

from portal.cli.idle import idle, idle_policy
from portal.cli.machines import COMMANDS
from portal.cli.probe import probe


@click.group(commands=COMMANDS)
def hardware() -> None:
    """Machines, racks and their BMCs."""


hardware.add_command(idle)
hardware.add_command(idle_policy)
hardware.add_command(probe)
