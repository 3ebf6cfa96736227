"""`moorage doctor`. It reads the processes' own settings, and needs no token."""

from dataclasses import asdict

import click

from portal.cli import servers
from portal.cli.output import json_option, plain, print_json
from portal.operations.doctor.findings import Finding, State
from portal.operations.liveness import why_not_alive

COLOURS = {State.OK: "green", State.WARNING: "yellow", State.FAILED: "red"}
INDENT = " " * 9


def _show(finding: Finding) -> None:
    state = click.style(finding.state.ljust(len(INDENT)), fg=COLOURS.get(finding.state))
    click.echo(f"{state}{plain(finding.check)}: {plain(finding.detail)}")
    if finding.mend:
        click.echo(f"{INDENT}-> {plain(finding.mend)}")


@click.command()
@click.option(
    "--alive", is_flag=True, help="Only ask whether the process with this MOORAGE_ALIVE_FILE lives."
)
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@json_option
def doctor(alive: bool, strict: bool, as_json: bool) -> None:
    """Check everything that Moorage depends on, and say how to mend it.

    Run it with the processes' own MOORAGE_ settings. With MOORAGE_SECRETS_DIR it also tries each cluster.
    """
    if alive:
        if trouble := why_not_alive():
            raise click.ClickException(trouble)
        if as_json:
            print_json({"alive": True})
        return
    servers._load_django()
    from portal.operations.doctor.rounds import examine

    findings = []
    for finding in examine():
        findings.append(finding)
        if not as_json:
            _show(finding)
    if as_json:
        print_json([asdict(finding) for finding in findings])
    bad = (State.FAILED, State.WARNING) if strict else (State.FAILED,)
    if names := dict.fromkeys(finding.check for finding in findings if finding.state in bad):
        raise click.ClickException(f"These need mending: {', '.join(names)}.")
