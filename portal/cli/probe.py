"""`moorage hardware probe`: one reading of a BMC from here, with no server."""

import os
from dataclasses import asdict
from typing import Any

import click

from federation.hardware.access import Access, Address, Login, parse_fingerprint
from federation.hardware.bmc import BmcError, Reading
from portal.cli.output import json_option, plain, print_fields, print_json, print_table

FIELDS = ("power_state", "health", "watts", "celsius", "cap_watts")
GPU_COLUMNS = ("name", "model", "health", "watts", "celsius")


def _row(reading: Reading) -> dict[str, Any]:
    row = asdict(reading)
    row["log"] = [
        {"at": entry.at and entry.at.isoformat(), "severity": entry.severity, "text": entry.text}
        for entry in reading.log
    ]
    return {"power_state": row.pop("power"), **row}


def _show(row: dict[str, Any]) -> None:
    inventory = dict(row["inventory"] or {})
    firmware = {f"firmware of {plain(name)}": said for name, said in inventory.pop("firmware", {}).items()}
    emulated = {"emulated": "yes"} if row["emulated"] else {}
    print_fields({name: row[name] for name in FIELDS} | emulated | inventory | firmware)
    for fault in row["faults"]:
        click.echo(f"Fault: {plain(fault)}")
    if row["gpus"]:
        click.echo()
        print_table(row["gpus"], GPU_COLUMNS)


@click.command()
@click.argument("url")
@click.option("--fingerprint", default="", metavar="SHA256", help="Trust only this certificate.")
@click.option("--ca-file", type=click.Path(exists=True, dir_okay=False), help="Trust these authorities.")
@click.option("--insecure", is_flag=True, help="Send the login to whatever certificate answers.")
@click.option("--cipher-suite", type=click.IntRange(0, 17), help="For IPMI.")
@click.option("--timeout", type=click.FloatRange(0.1, 600), default=10, help="Seconds for each request.")
@json_option
def probe(
    url: str,
    fingerprint: str,
    ca_file: str | None,
    insecure: bool,
    cipher_suite: int | None,
    timeout: float,
    as_json: bool,
) -> None:
    """Read a BMC from here, with the login in BMC_USER and BMC_PASSWORD.

    URL is https://HOST, with a system's path if it has several, or ipmi://HOST.
    """
    from federation.hardware.drivers import open_bmc  # sushy is slow to load

    if sum(map(bool, (fingerprint, ca_file, insecure))) > 1:
        raise click.UsageError("Give only one of --fingerprint, --ca-file and --insecure.")
    user, password = os.environ.get("BMC_USER", ""), os.environ.get("BMC_PASSWORD", "")
    login = Login(user, password, allow_http=True, ca_file=ca_file or "", cipher_suite=cipher_suite)
    try:
        bmc = open_bmc(
            Access(Address.parse(url), login, parse_fingerprint(fingerprint), not insecure, timeout)
        )
        try:
            row = _row(bmc.read())
        finally:
            bmc.close()
    except BmcError as error:
        raise click.ClickException(str(error)) from None
    (print_json if as_json else _show)(row)
