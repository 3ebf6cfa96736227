"""The metrics, the rules, their tests, the dashboard and the manual hold together."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import click
import pytest
import yaml

from portal.cli.main import main
from portal.operations.families import FAMILIES, PREFIX, family_of

ROOT = Path(__file__).parents[3]
FOLDER = ROOT / "deploy/monitoring"
RULES = [rule for g in yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"] for rule in g["rules"]]
CASES = yaml.safe_load((FOLDER / "alerts.test.yaml").read_text())["tests"]
PANELS = json.loads((FOLDER / "dashboard.json").read_text())["panels"]
RUNBOOKS = (ROOT / "docs/runbooks.md").read_text()


@pytest.mark.parametrize("arguments", ["check config prometheus.yaml", "test rules alerts.test.yaml"])
def test_promtool_passes(arguments, tmp_path):
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)
    (tmp_path / "moorage.token").write_text("token")
    command = ["promtool", *arguments.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_has_a_runbook_and_is_seen_to_fire_and_to_keep_quiet():
    names = [rule["alert"] for rule in RULES]
    assert re.findall(r"^## (.*)", RUNBOOKS, re.MULTILINE) == names
    assert [r["annotations"]["runbook"] for r in RULES] == [f"docs/runbooks.md#{n.lower()}" for n in names]
    seen = {(test["alertname"], bool(test["exp_alerts"])) for c in CASES for test in c["alert_rule_test"]}
    assert seen == {(name, fires) for name in names for fires in (True, False)}


def test_queries_use_only_metrics_and_labels_that_exist():
    queries = [rule["expr"] for rule in RULES]
    queries += [target["expr"] for panel in PANELS for target in panel.get("targets", ())]
    queries += [series["series"] for case in CASES for series in case["input_series"]]
    for query in queries:
        labels = {"job", "le"}
        for name in re.findall(rf"\b{PREFIX}(\w+)", query):
            family = FAMILIES[family_of(name)]
            assert name in FAMILIES or family.kind == "histogram", query
            labels |= set(family.labels)
        grouped = " ".join(re.findall(r"\bby \((.*?)\)", query)).replace(",", " ").split()
        assert {*grouped, *re.findall(r'(\w+)=~?"', query)} <= labels, query


def test_the_manual_lists_every_metric():
    page = (ROOT / "docs/monitoring.md").read_text()
    assert [name for name in FAMILIES if f"`{name}`" not in page] == []


def test_the_runbooks_commands_and_options_exist():
    lines = re.findall(r"`moorage ([^`]*)`", RUNBOOKS)
    assert len(lines) > 30
    for line in lines:
        command, words = main, shlex.split(line)
        while isinstance(command, click.Group):
            command = command.get_command(None, words.pop(0))
        assert command is not None, line
        options = {name for parameter in command.params for name in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= options, line
