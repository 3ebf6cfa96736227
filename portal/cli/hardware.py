"""`moorage hardware`: machines, racks and their BMCs."""

import click


@click.group()
def hardware() -> None:
    """Machines, racks and their BMCs."""
