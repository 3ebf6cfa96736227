"""Signing the command in through a browser, and out again."""

import os
import socket
import sys
import time
import webbrowser
from contextlib import suppress

import click

from portal.cli import saved_login
from portal.cli.client import Away, Client, Unwelcome
from portal.cli.output import json_option, plain, print_json, show_row

SHOWN = ("url", "user", "tenant", "expires_at")


@click.command()
@click.argument("url", required=False)
@click.option("--browser/--no-browser", default=True, help="Without it, open the address on any device.")
@json_option
def login(url: str | None, browser: bool, as_json: bool) -> None:
    """Sign in at your portal's URL, through a browser. Staff give the operator's URL."""
    url = (url or os.environ.get("MOORAGE_URL") or saved_login.load().get("url", "")).strip().rstrip("/")
    if not url:
        raise click.ClickException("Give your portal's address: moorage login https://HOST")
    url = url if "://" in url else f"https://{url}"
    client = Client(url)
    begun = client.post("logins/", {"machine": socket.gethostname()[:80] or "a terminal"})
    click.echo(f"Confirm the code {plain(begun['code'])} at {plain(begun['url'])}", err=True)
    if browser and begun["url"].startswith(("http://", "https://")) and _has_screen():
        webbrowser.open(begun["url"])
    row = None
    while row is None:
        client.hang_up()  # the server may close a connection that idles
        time.sleep(begun["interval"])
        with suppress(Away):
            row = client.post("logins/token/", {"secret": begun["secret"]})
    row["url"] = url
    try:
        saved_login.save(row)
    except OSError as error:
        raise click.ClickException(f"The token can't be saved: {error}") from None
    show_row({name: row[name] for name in SHOWN}, SHOWN, as_json)
    if os.environ.get("MOORAGE_TOKEN"):
        click.echo("Note: MOORAGE_TOKEN is set, and is used instead until you unset it.", err=True)


def _has_screen() -> bool:
    """On a login node, Python would start a text browser in this terminal."""
    return sys.platform != "linux" or any(
        os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    )


@click.command()
@json_option
def logout(as_json: bool) -> None:
    """Revoke the token that `moorage login` saved, and forget it."""
    saved = saved_login.load()
    if saved:
        with suppress(Unwelcome):
            Client(saved["url"], saved["token"]).call("DELETE", f"tokens/{saved.get('id')}/")
        saved_login.path().unlink()
    if as_json:
        print_json({"signed_out": bool(saved)})
    else:
        click.echo("Signed out." if saved else "You weren't signed in.")
