"""Puts a captured state into this process's objects."""

from __future__ import annotations

import importlib
from bisect import bisect
from collections import defaultdict, deque
from typing import Any

from moorage_handoff.blocks import Block, Stage, allocate, is_array, is_buffer, is_tensor, settle
from moorage_handoff.capturing import COLLECTIONS, FACTORIES, MAPPINGS, Capture, key_of
from moorage_handoff.errors import HandoffError
from moorage_handoff.stateful import accessors, import_generators


class Landing:
    """Says where each block's bytes go: straight into the registered memory, wherever that fits."""

    def __init__(self, objects: dict[str, Any]) -> None:
        own = Capture(objects)
        self._objects = objects
        self._own = dict(zip(own.paths, own.blocks))
        self._devices = list(dict.fromkeys(block.device for block in own.blocks if block.device))
        self._taken: list[tuple[str, int, int]] = []
        self._by_key: dict[str, Block] = {}
        self.blocks: list[Block] = []

    def arrange(self, layout: dict[str, Any], *, touch: bool = False) -> None:
        """A block keeps its bytes for as long as every layout has it."""
        if layout["names"] != sorted(self._objects):
            theirs, ours = ", ".join(layout["names"]), ", ".join(sorted(self._objects))
            raise HandoffError(f"The state is made of {theirs}, but this program registered {ours}.")
        before, self._by_key, stage = self._by_key, {}, Stage()
        self.blocks = []
        for path, form in layout["blocks"]:
            key = key_of(path, form)
            block = before.pop(key, None)
            if block is None:
                block = self._place(path, form)
                if touch:
                    block.touch(stage)
            self._by_key[key] = block
            self.blocks.append(block)
        settle(self.blocks)

    def _place(self, path: str, form: list[Any]) -> Block:
        own = self._own.pop(path, None)
        if own and path in self._objects and own.form[:3] != form[:3]:
            raise HandoffError(f"{path} is {_told(form)} in the state, but {_told(own.form)} here.")
        if own and own.form == form and own.writable and self._claim(own):
            return own
        # GPUs may be numbered differently here, so what is new goes beside what this process already has.
        devices = [own.device, *self._devices] if own and own.device else self._devices
        return allocate(form, path, next((device for device in devices if device.type == form[-1]), None))

    def _claim(self, block: Block) -> bool:
        """Two values that share memory here may differ in the state, so only one is received in place."""
        if not block.address:
            return False
        space, start = block.address
        span = (space, start, start + block.size)
        at = bisect(self._taken, span)
        neighbours = self._taken[max(at - 1, 0) : at + 1]
        if any(other == space and low < span[2] and start < high for other, low, high in neighbours):
            return False
        self._taken.insert(at, span)
        return True

    def load(self, description: dict[str, Any]) -> int:
        """Returns the step."""
        builder = _Builder(self.blocks)
        for name, target in self._objects.items():
            if builder.build(description["tree"][name], target, name) is not target:
                raise HandoffError(f"{name} is of another kind here than in the state.")
        for name, module in import_generators(list(description["generators"])).items():
            builder.build(description["generators"][name], module, name)
        settle(self.blocks)
        return description["step"]


def _told(form: list[Any]) -> str:
    return f"a buffer of {form[2]} bytes" if form[0] == "buffer" else f"{form[1]} of shape {tuple(form[2])}"


class _Builder:
    """Makes each node's value, reusing the object in its place, to which the program may hold references."""

    def __init__(self, blocks: list[Block]) -> None:
        self._blocks = blocks
        self._homes: dict[int, Any] = {}
        self._used = {id(block.value): block.value for block in blocks}

    def build(self, node: Any, target: Any, path: str) -> Any:
        if type(node) is not list:
            return node
        tag, *rest = node
        if tag == "block":
            return self._block(rest[0], target, path)
        if tag == "object":
            return self._object(rest[0], target, path)
        if tag in MAPPINGS:
            return self._mapping(tag, rest, target, path)
        if tag in COLLECTIONS or tag == "deque":
            return self._collection(tag, rest, target, path)
        if tag == "scalar":
            return self.build(rest[0], None, path)[()]
        if tag in ("complex", "range"):
            return complex(*rest) if tag == "complex" else range(*rest)
        torch = importlib.import_module("torch")
        if tag == "dtype":
            return getattr(torch, rest[0].rpartition(".")[2])
        return {"device": torch.device, "size": torch.Size}[tag](rest[0])

    def _reuse(self, target: Any, path: str) -> bool:
        """One object in two places here may be two in the state. What was registered by name stays."""
        fresh = id(target) not in self._used
        self._used[id(target)] = target
        return fresh or "[" not in path

    def _object(self, node: Any, target: Any, path: str) -> Any:
        access = accessors(target)
        if access is None:
            raise HandoffError(f"{path} has a state of its own, but there is no such object here to take it.")
        access[1](self.build(node, None, path))
        return target

    def _block(self, index: int, target: Any, path: str) -> Any:
        value = self._homes[index] if index in self._homes else self._blocks[index].result()
        if target is not value and _alike(target, value) and self._reuse(target, path):
            _copy(value, target)
            value = target
        home = self._homes.setdefault(index, value)
        return home if "[" in path else value

    def _mapping(self, tag: str, rest: list[Any], target: Any, path: str) -> Any:
        keys, nodes, extra = rest
        reused = isinstance(target, dict) and self._reuse(target, path)
        old = dict(target) if isinstance(target, dict) else {}
        if reused:
            mapping = target
        elif tag == "default":
            if extra is not None and extra not in FACTORIES:
                raise HandoffError(f"{path} is a defaultdict of {extra}, and there is none here to fill.")
            mapping = defaultdict(FACTORIES.get(extra))
        else:
            mapping = MAPPINGS[tag]()
        mapping.clear()
        for key_node, node in zip(keys, nodes):
            key = self.build(key_node, None, path)
            mapping[key] = self.build(node, old.get(key), f"{path}[{key!r}]")
        if tag == "ordered" and extra is not None and type(mapping) is not dict:
            mapping._metadata = self.build(extra, None, path)
        return mapping

    def _collection(self, tag: str, rest: list[Any], target: Any, path: str) -> Any:
        old = list(target) if isinstance(target, (list, tuple, deque)) else []
        items = [
            self.build(node, old[index] if index < len(old) else None, f"{path}[{index}]")
            if type(node) is list
            else node
            for index, node in enumerate(rest[0])
        ]
        made: Any = deque(items, rest[1]) if tag == "deque" else COLLECTIONS[tag](items)
        if type(target) is not type(made):
            return made
        if tag == "tuple" and list(map(id, items)) == list(map(id, old)):
            return target
        if tag in ("tuple", "frozenset") or not self._reuse(target, path):
            return made
        target.clear()
        (target.update if tag == "set" else target.extend)(made)
        return target


def _alike(target: Any, value: Any) -> bool:
    if is_tensor(target) and is_tensor(value):
        return target.shape == value.shape and target.dtype == value.dtype
    if is_array(target) and is_array(value):
        return target.shape == value.shape and target.dtype == value.dtype and target.flags.writeable
    if is_buffer(target) and is_buffer(value):
        ours, theirs = memoryview(target), memoryview(value)
        return not (ours.readonly or theirs.readonly) and ours.nbytes == theirs.nbytes
    return False


def _copy(value: Any, target: Any) -> None:
    if is_tensor(target):
        target.detach().copy_(value)
    elif is_array(target):
        target[...] = value
    elif memoryview(target).nbytes:
        memoryview(target).cast("B")[:] = memoryview(value).cast("B")
