"""Showing what an observed cluster lacks, and what Moorage would change on it."""

import textwrap
import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import click

from portal.cli.client import Client, segment
from portal.cli.output import plain, print_notes

ASK_AGAIN_SECONDS = 10


def fresh_plan(client: Client, name: str, seconds: float) -> dict[str, Any]:
    """One that the site worker began after this call. If none comes, the last one, with a note."""
    path, deadline = f"clusters/{segment(name)}/plan/", time.monotonic() + seconds
    plan, asked = client.post(path), time.monotonic()
    since = datetime.fromisoformat(plan["now"])
    while not plan["at"] or datetime.fromisoformat(plan["at"]) < since:
        if time.monotonic() >= deadline:
            when = f"This plan is from {plan['at']}." if plan["at"] else "There is no plan yet."
            print_notes([f"The site worker of {name} hasn't looked again in {seconds:.0f} s. {when}"])
            break
        time.sleep(0.3)
        if time.monotonic() > asked + ASK_AGAIN_SECONDS:  # one that was busy has dropped the message
            plan, asked = client.post(path), time.monotonic()
        else:
            plan = client.get(path)
    return plan


def print_gaps(gaps: Sequence[Mapping[str, Any]]) -> None:
    for needed, title in ((True, "Needed before Moorage manages it"), (False, "Optional")):
        if these := [gap for gap in gaps if gap["needed"] == needed]:
            click.echo(f"\n{title}")
        for gap in these:
            words = [f"{gap['feature']}.", gap["why"], gap["where"] and f"In {gap['where']}:"]
            text = plain(" ".join(filter(None, words)))
            click.echo(
                textwrap.fill(
                    text,
                    110,
                    break_long_words=False,
                    break_on_hyphens=False,
                    initial_indent="- ",
                    subsequent_indent="  ",
                )
            )
            for line in gap["lines"]:
                click.echo(f"      {plain(line)}")


def print_plan(name: str, plan: Mapping[str, Any]) -> None:
    click.echo(f"{name} is only observed: Moorage changes nothing on it.")
    print_gaps(plan["gaps"])
    if plan["error"]:
        click.echo(f"\nWhat Moorage would change isn't known: {plain(plan['error'])}")
    elif plan["changes"]:
        click.echo("\nOnce it is managed, Moorage would")
        click.echo("\n".join(f"- {plain(change)}" for change in plan["changes"]))
