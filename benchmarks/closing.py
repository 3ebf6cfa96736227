"""Closing a month of a million ledger rows, beside PostgreSQL's own GROUP BY of them."""

import tracemalloc
from statistics import median

import click
from django.db import connection

from benchmarks.ledger import MONTH, database, fill, timed

GROUP_BY = """
    SELECT tenant_id, project, meter, tier, gpu_model, model, sum(quantity) FROM tenants_usagerow
    GROUP BY 1, 2, 3, 4, 5, 6
"""


def _group_by() -> None:
    with connection.cursor() as cursor:
        cursor.execute(GROUP_BY)
        cursor.fetchall()


def _close() -> None:
    from billing.actions.closing import close_month
    from tenants.access import Actor

    assert close_month(Actor(rule="the benchmark"), MONTH).drafts


@click.command()
@click.option("--rows", default=1_000_000, show_default=True)
@click.option("--rounds", default=5, show_default=True)
@click.option("--port", default=18700, show_default=True)
def main(rows: int, rounds: int, port: int) -> None:
    with database(port):
        from billing.models import Line

        for size in (rows // 10, rows):
            fill(size)
            _close()
            pairs = [(timed(_group_by).seconds, timed(_close).seconds) for _ in range(rounds)]
            peer, ours = map(median, zip(*pairs, strict=True))
            tracemalloc.start()
            _close()
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            click.echo(
                f"{size:,} rows, {Line.objects.count():,} lines: "
                f"GROUP BY {peer:.2f} s, closing {ours:.2f} s, "
                f"{ours / peer:.2f} times as long, with {peak:.1f} MB allocated at most"
            )


if __name__ == "__main__":
    main()
