"""The bulk of the state: buffers, arrays and tensors, each seen as one run of bytes."""

from __future__ import annotations

import array
import ast
import ctypes
import importlib
import mmap
import sys
from contextlib import ExitStack
from typing import Any, Iterator, Sequence

from moorage_handoff.errors import HandoffError

PIECE = 2**20  # read, checksummed and sent at once, so that it stays in the processor's cache


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_array(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("numpy"), "ndarray", ()))


def is_buffer(value: object) -> bool:
    kinds = (bytes, bytearray, memoryview, array.array, mmap.mmap, ctypes.Array, ctypes.Structure)
    return isinstance(value, kinds)


def _order(strides: Sequence[int]) -> list[int]:
    """The axes as they lie in memory. A copy keeps it, since kernels may sum in another order otherwise."""
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


def _undo(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


class Stage:
    """One thread's way to and from devices: pinned memory, and a stream beside the program's own."""

    def __init__(self) -> None:
        self._tensor: Any = None
        self._streams: dict[Any, Any] = {}

    def prepare(self, device: Any) -> None:
        torch = sys.modules["torch"]
        if device not in self._streams:
            cuda = device.type == "cuda"
            self._streams[device] = torch.cuda.Stream(device) if cuda else None
            self._tensor = torch.empty(PIECE, dtype=torch.uint8, device="cpu", pin_memory=cuda)

    def view(self, device: Any, size: int) -> memoryview:
        self.prepare(device)
        return _memory_of(self._tensor)[:size]

    def copy(self, flat: Any, *, to_device: bool) -> None:
        stream, here = self._streams[flat.device], self._tensor[: len(flat)]
        cuda = sys.modules["torch"].cuda
        with ExitStack() as stack:
            if stream is not None:  # the device too, or this thread would open a context on the first GPU
                stack.enter_context(cuda.device(flat.device))
                stack.enter_context(cuda.stream(stream))
            flat.copy_(here) if to_device else here.copy_(flat)


def _memory_of(tensor: Any) -> memoryview:
    if not tensor.numel():
        return memoryview(bytearray())
    memory = (ctypes.c_char * tensor.numel()).from_address(tensor.data_ptr())
    memory.owner = tensor
    return memoryview(memory).cast("B")


class Block:
    value: Any
    form: list[Any]  # enough to make another like it
    size: int
    address: tuple[str, int] | None = None  # None if the bytes are a copy, and not the value's own
    writable = True
    device: Any = None  # unless it is in the host's memory
    _memory: memoryview

    def pieces(self) -> Iterator[tuple[int, int]]:
        return ((start, min(start + PIECE, self.size)) for start in range(0, self.size, PIECE))

    def read(self, start: int, stop: int, stage: Stage) -> memoryview:
        return self.window(start, stop, stage)

    def snapshot(self, start: int, stop: int, stage: Stage) -> bytes | bytearray:
        """A copy that is safe to take while the program works."""
        return self.read(start, stop, stage).tobytes()

    def window(self, start: int, stop: int, stage: Stage) -> memoryview:
        """Where to put bytes, before calling `written`."""
        return self._memory[start:stop]

    def written(self, start: int, stop: int, stage: Stage) -> None:
        pass

    def touch(self, stage: Stage) -> None:
        """Takes the page faults now, and not in the pause. It spoils the contents."""
        pages = self.window(0, self.size, stage)[:: mmap.PAGESIZE]
        pages[:] = bytes(len(pages))

    def result(self) -> Any:
        return self.value


class BufferBlock(Block):
    """It keeps no view, because the program couldn't resize a buffer that has one."""

    def __init__(self, value: Any, path: str) -> None:
        self.value = value
        with memoryview(value) as view:
            if not view.c_contiguous:
                raise HandoffError(f"{path} is a buffer with gaps; register the one that it is cut from.")
            self.size, self.writable = view.nbytes, not view.readonly
            if self.writable and self.size:
                self.address = ("cpu", ctypes.addressof(ctypes.c_char.from_buffer(view)))
        code = value.typecode if isinstance(value, array.array) else "" if self.writable else "bytes"
        self.form = ["buffer", code, self.size]

    def window(self, start: int, stop: int, stage: Stage) -> memoryview:
        return memoryview(self.value).cast("B")[start:stop] if self.size else memoryview(bytearray())

    def snapshot(self, start: int, stop: int, stage: Stage) -> bytes | bytearray:
        if isinstance(self.value, bytearray):
            taken: bytes | bytearray = self.value[start:stop]
        elif isinstance(self.value, array.array):
            taken = self.value[start // self.value.itemsize : stop // self.value.itemsize].tobytes()
        else:
            taken = super().snapshot(start, stop, stage)
        return taken if len(taken) == stop - start else taken.ljust(stop - start, b"\0")


class BytesBlock(BufferBlock):
    def result(self) -> Any:
        return bytes(self.value)


class ArrayBlock(Block):
    def __init__(self, value: Any, path: str) -> None:
        numpy = sys.modules["numpy"]
        if value.dtype.hasobject or hasattr(value, "mask"):
            raise HandoffError(f"{path} is an array with objects or a mask; register plain arrays.")
        order = list(range(value.ndim)) if value.flags.c_contiguous else _order(value.strides)
        laid_out = numpy.asarray(value).transpose(order)
        if laid_out.flags.c_contiguous:
            self.address = ("cpu", laid_out.ctypes.data)
        self.value, self.size, self.writable = value, value.nbytes, value.flags.writeable
        self._memory = memoryview(numpy.ascontiguousarray(laid_out).reshape(-1).view("u1"))
        dtype = importlib.import_module("numpy.lib.format").dtype_to_descr(value.dtype)
        self.form = ["array", repr(dtype), list(value.shape), order]


class TensorBlock(Block):
    def __init__(self, value: Any, path: str) -> None:
        torch = sys.modules["torch"]
        wrapped = type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        if wrapped or value.layout != torch.strided or value.is_quantized or value.is_meta:
            raise HandoffError(f"{path} is not a plain, dense tensor; register the ones that it is made of.")
        order = list(range(value.dim())) if value.is_contiguous() else _order(value.stride())
        dense = value.detach().resolve_conj().resolve_neg().permute(order).contiguous()
        if dense.data_ptr() == value.data_ptr():
            self.address = (str(value.device), dense.data_ptr())
        self._flat = dense.as_strided((dense.numel(),), (1,)).view(torch.uint8)
        self.value, self.size = value, self._flat.numel()
        if value.device.type == "cpu":
            self._memory = _memory_of(self._flat)
        else:
            self.device = value.device
        dtype = str(value.dtype).rpartition(".")[2]
        self.form = ["tensor", dtype, list(value.shape), order, value.device.type]

    def read(self, start: int, stop: int, stage: Stage) -> memoryview:
        view = self.window(start, stop, stage)
        if self.device:
            stage.copy(self._flat[start:stop], to_device=False)
        return view

    def window(self, start: int, stop: int, stage: Stage) -> memoryview:
        return stage.view(self.device, stop - start) if self.device else self._memory[start:stop]

    def written(self, start: int, stop: int, stage: Stage) -> None:
        if self.device:
            stage.copy(self._flat[start:stop], to_device=True)

    def touch(self, stage: Stage) -> None:
        if not self.device:
            super().touch(stage)


def block_of(value: object, path: str) -> Block | None:
    if is_tensor(value):
        return TensorBlock(value, path)
    if is_array(value):
        return ArrayBlock(value, path)
    return BufferBlock(value, path) if is_buffer(value) else None


def allocate(form: list[Any], path: str, device: Any = None) -> Block:
    if form[0] == "buffer":
        _, code, size = form
        if code == "bytes":
            return BytesBlock(bytearray(size), path)
        return BufferBlock(array.array(code, bytes(size)) if code else bytearray(size), path)
    kind, dtype, shape, order = form[:4]
    laid_out = [shape[axis] for axis in order]
    if kind == "array":
        dtype = importlib.import_module("numpy.lib.format").descr_to_dtype(ast.literal_eval(dtype))
        return ArrayBlock(sys.modules["numpy"].empty(laid_out, dtype).transpose(_undo(order)), path)
    torch = importlib.import_module("torch")
    if device is None:
        device = "cpu" if form[4] == "cuda" and not torch.cuda.is_available() else form[4]
    tensor = torch.empty(laid_out, dtype=getattr(torch, dtype), device=device)
    return TensorBlock(tensor.permute(_undo(order)), path)


def settle(blocks: Sequence[Block]) -> None:
    """Waits for the work that is queued on their devices."""
    for device in {block.device for block in blocks if block.device}:
        if device.type == "cuda":
            sys.modules["torch"].cuda.synchronize(device)
