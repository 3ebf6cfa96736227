"""Turns registered objects into a tree of JSON and a list of blocks. Nothing is pickled, or copied if it
can be helped."""

from __future__ import annotations

import sys
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

from moorage_handoff.blocks import Block, block_of, settle
from moorage_handoff.errors import HandoffError
from moorage_handoff.stateful import accessors, global_generators

SCALARS = frozenset({type(None), bool, int, float, str})
MAPPINGS: dict[str, Any] = {"dict": dict, "ordered": OrderedDict, "counter": Counter, "default": defaultdict}
COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
FACTORIES: dict[str, Any] = {kind.__name__: kind for kind in (int, float, list, dict, set, str)}
_TAGS = {kind: tag for tag, kind in {**MAPPINGS, **COLLECTIONS}.items()}


class Capture:
    """A node of the tree is a scalar, or a list that starts with a tag. Blocks are the live memory."""

    def __init__(self, objects: dict[str, Any]) -> None:
        self.paths: list[str] = []
        self.blocks: list[Block] = []
        self._seen: dict[object, int] = {}
        self.tree = {name: self._node(value, name) for name, value in objects.items()}
        self.generators = {
            name: self._node(module, f"<{name}>") for name, module in global_generators().items()
        }
        self.size = sum(block.size for block in self.blocks)
        settle(self.blocks)

    @property
    def keys(self) -> list[str]:
        """A block is the same from one capture to the next while its key is."""
        return [key_of(path, block.form) for path, block in zip(self.paths, self.blocks)]

    def layout(self) -> dict[str, Any]:
        blocks = [[path, block.form] for path, block in zip(self.paths, self.blocks)]
        return {"names": sorted(self.tree), "blocks": blocks}

    def description(self, step: int) -> dict[str, Any]:
        return {**self.layout(), "tree": self.tree, "generators": self.generators, "step": step}

    def _node(self, value: Any, path: str) -> Any:
        kind = type(value)
        if kind in SCALARS:
            return value
        tag = _TAGS.get(kind)
        if tag in MAPPINGS:
            return self._mapping(tag, value, path)
        if tag:
            return [tag, self._nodes(value, path)]
        if block := block_of(value, path):
            return ["block", self._add(block, path)]
        if access := accessors(value):
            return ["object", self._node(access[0](), path)]
        return self._rarity(value, path)

    def _nodes(self, values: Any, path: str) -> list[Any]:
        if SCALARS.issuperset(map(type, values)):
            return list(values)
        return [self._node(value, f"{path}[{index}]") for index, value in enumerate(values)]

    def _mapping(self, tag: Any, value: Any, path: str) -> list[Any]:
        values = [self._node(item, f"{path}[{key!r}]") for key, item in value.items()]
        if tag == "default":
            extra = getattr(value.default_factory, "__name__", None)
        else:  # PyTorch keeps its modules' versions there
            extra = self._node(getattr(value, "_metadata", None), f"{path}._metadata")
        return [tag, self._nodes(value.keys(), f"{path}.keys"), values, extra]

    def _add(self, block: Block, path: str) -> int:
        """Tied weights cross once."""
        identity = (block.address, repr(block.form)) if block.address and block.size else id(block.value)
        if identity not in self._seen:
            self._seen[identity] = len(self.blocks)
            self.paths.append(path)
            self.blocks.append(block)
        return self._seen[identity]

    def _rarity(self, value: Any, path: str) -> list[Any]:
        numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
        if numpy and isinstance(value, numpy.generic):
            return ["scalar", self._node(numpy.array(value), path)]
        if torch and isinstance(value, (torch.dtype, torch.device)):
            return [type(value).__name__, str(value)]
        if torch and isinstance(value, torch.Size):
            return ["size", list(value)]
        if type(value) is deque:
            return ["deque", self._nodes(value, path), value.maxlen]
        if type(value) is complex:
            return ["complex", value.real, value.imag]
        if type(value) is range:
            return ["range", value.start, value.stop, value.step]
        raise HandoffError(
            f"{path} is a {type(value).__name__}, which can't be handed off; "
            "give it state_dict and load_state_dict methods, or keep it as plain data."
        )


def key_of(path: str, form: list[Any]) -> str:
    return f"{path} {form}"
