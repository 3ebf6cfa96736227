from typing import Any

import click

from portal.cli.client import Client, given
from portal.cli.endpoints import read_file
from portal.cli.output import json_option, print_json
from portal.cli.workloads import follow_to_the_end, print_workload


@click.command()
@click.argument("file")
@click.option("--project", required=True, help="Its budget pays for the tokens.")
@click.option("--model", required=True)
@click.option("--on-cluster", is_flag=True, help="FILE is a path on the clusters, and is not sent from here.")
@click.option("--name")
@click.option("--concurrency", type=int, help="Requests at once.")
@click.option("--max-tokens", type=int, help="For each answer.")
@click.option("--follow", is_flag=True, help="Print its output until it ends, and fail if it does.")
@json_option
def evaluate(file: str, on_cluster: bool, follow: bool, as_json: bool, **options: Any) -> None:
    """Run a JSONL file of prompts (- for standard input) against a model, at the lowest priority."""
    body = given(options) | ({"path": file} if on_cluster else {"prompts": read_file(file)})
    client = Client()
    workload = client.post("evaluations/", body)
    if follow:
        workload = follow_to_the_end(client, workload, as_json)
    if as_json:
        print_json(workload)
    elif not follow:
        print_workload(workload)
