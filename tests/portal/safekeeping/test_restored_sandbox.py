import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import stack
from tests.support.databases import rows_in
from tests.support.sandbox import PORTS, Sandbox, run_moorage, running_sandbox

MONEY = ("tenants_usagerow", "billing_invoice", "billing_line", "billing_invoicepdf")


def money_in(box):
    state = json.loads((box.folder / "sandbox.json").read_text())
    return rows_in(
        f"postgres://moorage:{state['postgres_password']}@127.0.0.1:{state['port'] + 2}/moorage", MONEY
    )


def run_a_job(box, token):
    submit = "submit", "-", "--project", "imaging", "--gpus", 2
    workload = box.json(*submit, token=token, stdin="#!/bin/sh\nsleep 2\n")["id"]
    assert box.workload_when(workload, "succeeded", "failed")["state"] == "succeeded"
    return workload


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_backup_restored_into_an_empty_sandbox_has_the_same_money_and_runs_jobs():
    month = datetime.now(UTC).replace(day=1) - timedelta(days=1)
    with stack.open_folder() as root:
        with running_sandbox() as first:
            token = first.token("researcher@aurora.example", "aurora")
            workload = run_a_job(first, token)
            first.json("invoice", "close", f"{month:%Y-%m}", "--tenant", "aurora")
            draft = first.json("invoice", "list")[0]["id"]
            for verb in ("review", "issue"):
                first.json("invoice", verb, draft)
            first.control("stop", "workers")
            first.control("backup", root / "backup")
            before = money_in(first)
        assert all(before.values())
        place = "--dir", root / "second", "--port", stack.free_ports(PORTS)
        try:
            for verb in (("restore", root / "backup"), ("up", "--detach")):
                done = run_moorage("sandbox", *verb, *place)
                assert done.returncode == 0, done.stderr
            second = Sandbox(root / "second")
            after = money_in(second)
            ledger = after.pop("tenants_usagerow")
            assert all(row in ledger for row in before["tenants_usagerow"])
            # Holdings go on being metered, but no job is metered again.
            assert [row for row in ledger if row["workload"]] == [
                row for row in before.pop("tenants_usagerow") if row["workload"]
            ]
            assert after == before
            assert second.json("workload", "show", workload, token=token)["state"] == "succeeded"
            # Its clusters began with no accounts, so this runs only if the policy has been written again.
            assert run_a_job(second, token) in {
                row["workload"] for row in money_in(second)["tenants_usagerow"]
            }
        finally:
            run_moorage("sandbox", "down", "--dir", root / "second")
