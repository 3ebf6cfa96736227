"""The FinOps Foundation's focus-validator, in an environment of its own.

It needs Python 3.12 and NumPy 1, which has no wheels for a later Python. For 3.11, pip would take its
release 1.0.0, which is older than FOCUS 1.2.
"""

import json
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

PINS = Path(__file__).with_name("focus-validator.txt")
# What Moorage does, of the things that bring in more rules. It has no regions, tags or discounts.
APPLIES = (
    "ACCOUNT_NAMING_SUPPORTED,SUB_ACCOUNT_SUPPORTED,USAGE_MEASUREMENT_SUPPORTED,"
    "UNIT_PRICING_SUPPORTED,NEGOTIATED_PRICING_SUPPORTED,PUBLIC_PRICE_LIST_SUPPORTED"
)


def _run(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def _has_python_3_12():
    # A version manager may have a stub of that name.
    return (
        shutil.which("python3.12")
        and not subprocess.run(["python3.12", "-V"], capture_output=True).returncode
    )


class Validator:
    def __init__(self, folder):
        self.folder, self.env = folder, folder / "env"
        if _has_python_3_12():
            _run("python3.12", "-m", "venv", "--without-pip", self.env)
        elif shutil.which("micromamba"):
            _run("micromamba", "create", "-q", "-y", "-p", self.env, "-c", "conda-forge", "python=3.12")
        else:
            pytest.skip("focus-validator needs python3.12 or micromamba on PATH.")
        pip = (sys.executable, "-m", "pip", "--python", self.env / "bin/python")
        _run(*pip, "install", "-q", "--no-compile", "--no-deps", "-r", PINS)
        # It looks for its list of currencies under the current folder.
        (self.packages,) = self.env.glob("lib/python3.12/site-packages")

    def newest_version(self):
        names = (path.stem for path in self.packages.glob("focus_validator/rules/model-*.json"))
        return max(names, key=lambda name: [int(n) for n in re.findall(r"\d+", name)]).removeprefix("model-")

    def allowed_values(self):
        """By column."""
        model = self.packages / f"focus_validator/rules/model-{self.newest_version()}.json"
        allowed = defaultdict(set)
        for rule in json.loads(model.read_bytes())["ModelRules"].values():
            if "one of the allowed values" in rule["ValidationCriteria"]["MustSatisfy"]:
                for item in rule["ValidationCriteria"]["Requirement"].get("Items", ()):
                    allowed[item.get("ColumnName")].add(item.get("Value"))
        return allowed

    def verdicts(self, text):
        """PASS, FAIL or SKIPPED, by rule. Its exit status is 0 whatever it finds."""
        file = self.folder / "focus.csv"
        file.write_bytes(text.encode())
        report = _run(
            *(self.env / "bin/focus-validator", "--data-file", file, "--block-download"),
            *("--validate-version", self.newest_version(), "--applicability-criteria", APPLIES),
            cwd=self.packages,
        )
        return dict(re.findall(r"^\S+ (\S+): (PASS|FAIL|SKIPPED)\b", report, re.MULTILINE))
