"""The command, against a real web server."""

import json
import subprocess
import sys

from portal.cli.main import COMMANDS
from tests.support.configs import SMOLLM2


def test_models_keys_budgets_and_services_from_start_to_end(command_of, world, tmp_path):
    acme = world.customer("acme")
    staff, admin = command_of(world.staff), command_of(acme.admin)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(SMOLLM2), encoding="utf-8-sig")

    added = staff("model add org/chat --source org/chat --allow acme --argument=--seed=1 --config", config)
    assert "KV cache" in added
    changed = staff("model update org/chat --json --output-cost 2.5 --public --argument", "")
    assert (changed["output_cost"], changed["settings"]["public"], changed["settings"]["arguments"]) == (
        2.5,
        True,
        [],
    )
    assert "org/chat" in admin("model list")
    assert "unloaded" in admin("model show org/chat")
    assert admin("model retire org/chat", fails=True) == "Error: Only staff can do this.\n"
    assert "is not JSON" in staff("model add x --config -", fails=True, input="{")

    secret = admin("key create --project main --model org/chat --days 3 --requests-per-minute 60")
    assert staff("key create --project acme/main --json")["key"].startswith("mk_")
    _, key = admin("key list --json")
    assert (secret[:8], secret.count("\n"), key["only_models"]) == (key["hint"], 1, ["org/chat"])
    assert admin("key revoke --json", key["id"]) == {"id": key["id"], "revoked": True}
    assert "revoked" in admin("key list")

    assert staff("budget set --project acme/main --day 100 --week none --json")["day"]["cap"] == 100
    staff("budget override --project main --per week --units 900 --reason Launch")
    assert "staff@operator.example overrode acme/main's cap for this week: Launch" in admin("budget show")
    assert admin("budget show --json") == [admin("budget show --project main --json")]
    assert "whole number" in staff("budget set --project main --day 1e6", fails=True)

    evaluate = "evaluate - --project main --model org/chat --json"
    workload = admin(evaluate, input='{"prompt": "Grüezi"}\r\n'.encode("utf-16"))
    assert (workload["kind"], workload["tier"]) == ("evaluation", "reclaimable")
    assert "line 2" in admin(evaluate, input='{"prompt": "Hello"}\n{"prompt": ', fails=True).lower()
    assert "no prompts" in admin(evaluate, input="", fails=True)
    assert "volumes" in admin(
        "evaluate /data/a.jsonl --on-cluster --project main --model org/chat", fails=True
    )

    created = admin("service create agent --project main --command serve --env PASSWORD=hunter2")
    assert ("/services/main/agent/" in created, "PASSWORD" in created, "hunter2" in created) == (
        True,
        True,
        False,
    )
    settings = admin("service update agent --cpus 2 --json")["settings"]
    assert (settings["cpus"], settings["environment"]) == (2, ["PASSWORD"])
    assert admin("service list --json") == [admin("service show agent --project main --json")]
    assert admin("service retire agent") == staff("model retire org/chat") == ""
    assert admin("service list --json") == admin("model list --json") == []


def test_commands_that_only_talk_to_the_api_start_without_django():
    modules = {COMMANDS[name] for name in ("key", "model", "budget", "service", "evaluate")}
    script = f"import sys, {', '.join(modules)}; sys.exit('django' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
