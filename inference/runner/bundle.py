"""Packs this package and a plan into one batch script, so that a cluster needs nothing installed."""

import base64
import functools
import json
import zlib
from pathlib import Path

from inference.runner.plan import Plan

SCRIPT = '''#!/usr/bin/env python3
"""Moorage's runner. MODULES is the source of its package inference.runner."""
import base64, importlib.util, json, sys, zlib

PLAN = {plan}
MODULES = """
{modules}"""


class Packed:
    sources = json.loads(zlib.decompress(base64.b64decode(MODULES)).decode())

    def find_spec(self, name, path=None, target=None):
        if name in self.sources:
            return importlib.util.spec_from_loader(name, self, is_package=name.count(".") < 2)

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        exec(compile(self.sources[module.__name__], module.__name__, "exec"), vars(module))


sys.meta_path.insert(0, Packed())
importlib.import_module("inference.runner.{module}").main(PLAN)
'''


def script(plan: Plan) -> str:
    return packed("main", plan.as_json())


def packed(module: str, plan: str) -> str:
    """A script that gives the plan to `main` in that module."""
    return SCRIPT.format(module=module, plan=ascii(plan), modules=_modules())


@functools.lru_cache(maxsize=1)
def _modules() -> str:
    sources = {"inference": "", "inference.runner": ""}
    for path in sorted(Path(__file__).parent.glob("*.py")):
        if path.stem not in ("__init__", "bundle"):
            sources[f"inference.runner.{path.stem}"] = path.read_text(encoding="utf-8")
    return base64.encodebytes(zlib.compress(json.dumps(sources).encode(), 9)).decode()
