import json
import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from PIL import Image

from portal.cli.main import main

ROOT = Path(__file__).resolve().parents[3]


@pytest.fixture
def example(tmp_path):
    """The arguments for the example in the docs, and the output shown there."""
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/simulator.md").read_text(), re.S)[::-1])
    (tmp_path / "trace.csv").write_text(blocks["csv"])
    (tmp_path / "fleet.yaml").write_text(blocks["yaml"])
    return ["simulate", str(tmp_path / "trace.csv"), "--fleet", str(tmp_path / "fleet.yaml")], blocks["text"]


def test_the_example_in_the_docs_prints_what_they_show(example):
    arguments, shown = example
    assert CliRunner().invoke(main, arguments).stdout == shown


def test_it_needs_no_server_and_no_settings(example):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("DJANGO", "MOORAGE"))}
    command = [sys.executable, "-m", "portal.cli", *example[0], "--load", "0.9", "--json"]
    rows = json.loads(subprocess.run(command, env=env, cwd=ROOT, capture_output=True, check=True).stdout)
    assert [row["policy"] for row in rows] == ["separate", "least-loaded", "moorage", "merged"]
    assert {(row["load"], row["unplaced"]) for row in rows} == {(0.9, 0)}


def test_it_plots_as_svg_or_png(example, tmp_path):
    for name in ("plot.svg", "plot.png"):
        assert CliRunner().invoke(main, [*example[0], "--plot", str(tmp_path / name)]).exit_code == 0
    assert {"moorage", "Jobs waiting"} <= set(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    with Image.open(tmp_path / "plot.png") as picture:
        assert (0x30, 0x69, 0xE8) in {colour for _, colour in picture.getcolors(1 << 20)}
    assert "must end in .svg or .png" in CliRunner().invoke(main, [*example[0], "--plot", "plot.gif"]).stderr


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("trace.csv", "submit,duration,gpus\n0,x,1", "Line 2: duration is 'x'"),
        ("fleet.yaml", "clusters:\n  a: many", "Line 2: a is 'many'"),
    ],
)
def test_a_mistake_is_one_line_with_the_file_the_row_and_the_cause(example, tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    result = CliRunner().invoke(main, example[0])
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert f"{name}: {cause}" in result.stderr
