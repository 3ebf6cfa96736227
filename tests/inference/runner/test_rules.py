"""The runner's parts that need no process."""

import ast
import json
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inference.runner import bundle, eviction, status
from inference.runner.cache import Cache
from inference.runner.eviction import Record
from inference.runner.hub import PLAIN_PATH, File
from inference.runner.plan import Failure, Weights
from inference.runner.selection import select

GB = 10**9
SOUND = {"port": 4000, "phase": "ready", "detail": "Ready", "cache": [["a-1", 5]]}
SPLIT = ["q4/m-00002-of-00002.gguf", "q4/m-00001-of-00002.gguf"]


def test_the_runner_is_written_in_python_3_6_and_its_standard_library():
    for path in Path(bundle.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 6))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            for name in [node.module] if isinstance(node, ast.ImportFrom) else names:
                standard = name.partition(".")[0] in sys.stdlib_module_names - {"dataclasses", "__future__"}
                assert standard or name.startswith("inference.runner"), path


@pytest.mark.parametrize(
    "change",
    [
        *({"port": port} for port in (0, 65536, True, "80", None)),
        *({"phase": phase} for phase in ("asleep", [], None)),
        {"detail": 5},
        *({"cache": cache} for cache in (5, [5], [["../a", 1]], [[1, 1]], [["a", -1]], [["a", 1]] * 301)),
    ],
    ids=lambda change: str(change)[:30],
)
def test_a_status_with_a_wrong_value_is_not_read(change):
    assert status.read(json.dumps(SOUND | change).encode()) is None


def test_a_status_is_read_only_whole_and_its_detail_is_made_safe():
    for data in (b"", b"[]", b"null", b"\xff", b"[" * 60_000, json.dumps(SOUND).encode()[:-1]):
        assert status.read(data) is None
    read = status.read(json.dumps(SOUND | {"detail": "a\0\n\ud800\x1b b" + "c" * 9000}).encode())
    assert read == (4000, "ready", "a b" + "c" * 497, (("a-1", 5),))


def after_uses(name, gb, seconds, uses, clock=0):
    record = Record(name, gb * GB, seconds)
    for _ in range(uses):
        record = eviction.used(record, clock)
    return record


def test_what_is_cheapest_to_reload_for_its_size_and_least_used_goes_first():
    usual = after_uses("usual", 10, 100, 2)
    for lesser in (
        after_uses("rare", 10, 100, 1),
        after_uses("quick", 10, 20, 2),
        after_uses("big", 40, 100, 2),
    ):
        assert eviction.choose([usual, lesser], GB, 0) == ([lesser], lesser.credit)


def test_what_was_popular_long_ago_goes_in_the_end():
    held, clock, evicted = [after_uses("old", 10, 100, 5), after_uses("0", 10, 100, 1)], 0, []
    for number in range(1, 8):
        [victim], clock = eviction.choose(held, GB, clock)
        held = [*(r for r in held if r != victim), after_uses(str(number), 10, 100, 1, clock)]
        evicted.append(victim.name)
    assert evicted.index("old") == 5


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 9)), max_size=8), st.integers(-5, 200))
def test_eviction_frees_enough_and_takes_nothing_that_it_could_spare(entries, needed):
    idle = [Record(str(n), size, credit=credit) for n, (size, credit) in enumerate(entries)]
    chosen = eviction.choose(idle, needed, 3)
    assert (chosen is None) == (sum(record.size for record in idle) < needed)
    if chosen:
        freed = sum(victim.size for victim in chosen[0])
        assert freed >= needed
        assert all(freed - victim.size < needed for victim in chosen[0])
        assert chosen[1] >= 3


def chosen(paths, **weights):
    selection = select(Weights("acme/m", **weights), [File(path, 1) for path in paths])
    return sorted(file.path for file in selection.files), selection.gguf, selection.convert


def test_a_gguf_file_comes_with_its_parts_and_must_be_named_if_there_is_a_choice():
    assert chosen([*SPLIT, "q8.gguf"], gguf=True, file=SPLIT[0]) == (sorted(SPLIT), SPLIT[1], False)
    assert chosen(["m.gguf", "mmproj.gguf", "m.safetensors"], gguf=True) == (["m.gguf"], "m.gguf", False)
    both = ["a.gguf", "b.gguf", "consolidated.safetensors", "model.safetensors"]
    assert chosen(both, gguf=True) == (["model.safetensors"], "", True)
    with pytest.raises(Failure, match=r"one of these as its file: a\.gguf, b\.gguf"):
        chosen(both[:2], gguf=True)
    with pytest.raises(Failure, match=r"has no GGUF file c\.gguf"):
        chosen(both, gguf=True, file="c.gguf")
    with pytest.raises(Failure, match="has no safetensors files"):
        chosen(["pytorch_model.bin", "config.json"])


@pytest.mark.parametrize("path", ["../m.gguf", "a/../../m.gguf", "/m.gguf", ".manifest.json", "m.gguf\n"])
def test_a_listed_path_cannot_leave_the_entry(path):
    assert not PLAIN_PATH.fullmatch(path)


def test_a_cache_that_others_can_write_is_not_used(tmp_path):
    Path(Cache(str(tmp_path)).folder).chmod(0o777)
    with pytest.raises(Failure, match="isn't this account's alone"):
        Cache(str(tmp_path))
