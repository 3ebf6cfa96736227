"""What the supervisor finds out by itself, about its node and its program."""

import ctypes
import fcntl
import mmap
import os
import resource
import socket
import struct
import subprocess
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from benchmarks.handoff_rig import until
from moorage_live import abilities, files, gpus, sending
from moorage_live.errors import LiveError
from moorage_live.processes import Processes

NODE = abilities.introduction(
    {"machine": "x86_64", "cpu_flags": ["sse2"], "gpu": "NVIDIA H100", "gpu_driver": "580.65", "key": "ab12"}
)


@pytest.fixture
def nvidia(monkeypatch):
    """Two GPUs, of which the job has the second."""
    rows = {
        "--query-gpu=name,driver_version": "NVIDIA H100 80GB HBM3, 580.65.06\n" * 2,
        "--query-gpu=uuid": "GPU-c\nGPU-d\n",
        "--query-gpu=uuid,memory.used": "GPU-c, 70000\nGPU-d, 900\n",
        "-L": "GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-c)\n",
    }
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    monkeypatch.setattr(gpus, "output", lambda _, asked, *__: rows[asked])
    return rows


@pytest.mark.parametrize(
    ("parts", "rows", "why_not"),
    [
        (["cuda-checkpoint"], {}, "lacks cuda_plugin.so"),
        (["cuda_plugin.so"], {}, "needs cuda-checkpoint"),
        (None, {"--query-gpu=name,driver_version": "NVIDIA A100, 550.54\n"}, "driver 555"),
        (None, {"-L": "GPU 0: NVIDIA H100\n  MIG 1g.10gb Device 0:\n"}, "split by MIG"),
        (None, {}, ""),
    ],
)
def test_a_job_with_gpus_says_what_its_node_lacks_for_them(nvidia, parts, rows, why_not):
    nvidia |= rows
    found = abilities.abilities({"why_not": "", "gpu_parts": parts or ["cuda_plugin.so", "cuda-checkpoint"]})
    assert why_not in found["why_not"] if why_not else found["why_not"] == ""
    assert found["gpu"].startswith("NVIDIA")


def test_an_amd_gpu_needs_its_own_plugin(tmp_path, monkeypatch):
    for number, target in enumerate((0, 90402)):
        (tmp_path / str(number)).mkdir()
        (tmp_path / f"{number}/properties").write_text(f"simd_count 0\ngfx_target_version {target}\n")
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(gpus, "output", lambda *_: None)
    monkeypatch.setattr(gpus, "AMD_NODES", tmp_path)
    found = [abilities.abilities({"why_not": "", "gpu_parts": parts}) for parts in ([], ["amdgpu_plugin.so"])]
    assert "lacks amdgpu_plugin.so" in found[0]["why_not"]
    assert (found[1]["why_not"], found[1]["gpu"]) == ("", "AMD gfx 90402")


def test_other_gpus_are_mapped_in_the_jobs_order(nvidia):
    assert gpus.device_map(["GPU-a", "GPU-b"], gpus.own_gpus(), "580.65") == "GPU-a=GPU-d,GPU-b=GPU-c"
    assert gpus.device_map(["GPU-a"], ["GPU-a"], "555.42") == ""
    with pytest.raises(LiveError, match="driver 580"):
        gpus.device_map(["GPU-a"], ["GPU-b"], "570.86")


def test_the_jobs_memory_must_hold_what_is_on_its_own_gpus(nvidia, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1000")
    abilities.check_room(100 << 20, gpus.bytes_on_gpus())
    with pytest.raises(LiveError, match=r"needs 1001 MB .* its GPUs, but it has 1000 MB\. .* larger --mem"):
        abilities.check_room(101 << 20, gpus.bytes_on_gpus())


def test_a_destination_needs_room_for_the_pages_that_it_is_loading(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1000")
    abilities.check_room(936 << 20, 0, loading=True)
    with pytest.raises(LiveError, match="needs 1001 MB of the job's memory, but"):
        abilities.check_room(937 << 20, 0, loading=True)


@pytest.mark.parametrize(
    ("theirs", "reason"),
    [
        ({"gpu": "NVIDIA B200"}, "another GPU chip or driver. Use handoff or checkpoint."),
        ({"cpu_flags": ["sse2", "avx512f"]}, "lacks avx512f. Use handoff or checkpoint."),
        ({"machine": "aarch64"}, "and the source aarch64"),
        ({"key": "cd34"}, "different keys"),
        ({"uid": os.getuid() + 1}, "different ids"),
        ({"version": None}, "another release"),
    ],
)
def test_a_destination_that_differs_says_how(theirs, reason):
    abilities.check_fit(NODE | {"cpu_flags": []}, NODE)
    with pytest.raises(LiveError, match=reason):
        abilities.check_fit(NODE | theirs, NODE)


def test_a_destination_must_be_able_to_write_a_page_at_its_address(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (2**40, 2**40))
    with pytest.raises(LiveError, match="limit on the size of files"):
        abilities.check_fit(NODE, NODE)


def test_pages_load_late_only_where_there_is_room_for_them_twice(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1000")
    monkeypatch.delenv("MOORAGE_LIVE_LAZY", raising=False)
    sizes = [(400, False), (500, False), (400, True)]
    assert [abilities.loads_lazily(size * 2**20, gpu=gpu) for size, gpu in sizes] == [True, False, False]


@pytest.mark.parametrize(
    ("megabytes", "enough"),
    [
        ([], False),
        ([500], False),
        ([500, 50], False),
        ([500, 50, 45], True),
        ([500, 1], True),
        ([2] * 8, True),
    ],
)
def test_rounds_go_on_while_they_shrink(megabytes, enough):
    assert sending.converged([size * 2**20 for size in megabytes]) == enough


def test_a_job_with_nvidias_gpus_makes_no_rounds():
    assert [sending.converged([], driver) for driver in ("", "amdgpu", "580.65")] == [False, False, True]


def test_a_file_must_be_the_same_at_the_destination(tmp_path, monkeypatch):
    (tmp_path / "library").write_bytes(b"ELF" + struct.pack("I", 77))
    file = {"path": str(tmp_path / "library"), "size": 7, "build": [77]}
    assert files.locate(file, {}) == file["path"]
    for change in ({"size": 8}, {"build": [78]}):
        with pytest.raises(LiveError, match="another file or version"):
            files.locate(file | change, {})
    elsewhere = file | {"path": "/no/such/state/library"}
    with pytest.raises(LiveError, match="No such file"):
        files.locate(elsewhere, {})
    monkeypatch.setenv("MOORAGE_STATE_DIR", str(tmp_path))
    assert os.path.samefile(files.locate(elsewhere, {"MOORAGE_STATE_DIR": "/no/such/state"}), file["path"])


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def root(tmp_path, cleanup):
    """Stands for the keeper's."""
    (tmp_path / "proc").mkdir()
    cleanup.callback(os.close, fd := os.open(tmp_path, os.O_PATH))
    return fd


def test_a_file_is_opened_again_where_it_was_and_is_never_emptied(tmp_path, root):
    (tmp_path / "data").write_text("0123456789")
    with open(files.reopen(root, "/data", {"flags": os.O_RDWR | os.O_TRUNC, "position": 4})) as file:
        assert (file.read(), os.get_blocking(file.fileno())) == ("456789", True)
    with pytest.raises(LiveError, match="describes a process"):
        files.reopen(root, "/proc/301/status", {"flags": os.O_RDONLY, "position": 0})


def test_a_flush_that_hangs_does_not_outlast_the_move(monkeypatch, cleanup):
    cleanup.callback((answered := threading.Event()).set)
    sender = sending.Sender(*[SimpleNamespace(drain=int)] * 4)
    monkeypatch.setattr(sending, "flush", lambda _: sender.call_off("Too late.") and answered.wait())
    with pytest.raises(LiveError, match="Too late"):
        sender._flush([])


@pytest.fixture
def holding(tmp_path, root, cleanup):
    """Starts a process with the descriptors, as the only one in sight."""

    def start(*fds):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        process = cleanup.enter_context(subprocess.Popen(["sleep", "60"], pass_fds=fds, **quiet))
        cleanup.callback(process.kill)
        for fd in fds:
            os.close(fd)
        (tmp_path / "proc/301").symlink_to(f"/proc/{process.pid}")
        return Processes(root)

    return start


def named_pipe(folder):
    os.mkfifo(folder / "pipe")
    return [os.open(folder / "pipe", os.O_RDWR)]


def locked_file(folder):
    fcntl.flock(fd := os.open(folder / "lock", os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX)
    return [fd]


def named_socket(name):
    (sock := socket.socket(socket.AF_UNIX)).bind(name)
    return [sock.detach()]


@pytest.mark.parametrize(
    ("opened", "what"),
    [
        (lambda _: [socket.socket().detach()], "a network socket"),
        (lambda _: named_socket(f"\0moorage-test-{os.getpid()}"), "a named socket"),
        (lambda _: [ctypes.CDLL(None).inotify_init()], "an inotify watch"),
        (lambda _: os.openpty(), "a terminal"),
        (named_pipe, "a named pipe"),
        (locked_file, "a lock"),
    ],
)
def test_what_cannot_be_carried_is_named_before_the_copy(tmp_path, holding, opened, what):
    with pytest.raises(LiveError, match=f"{what}.*Use handoff or checkpoint"):
        holding(*opened(tmp_path)).check_holdings()


def test_what_can_be_carried_passes(holding):
    pair, cuda = map(socket.socket.detach, socket.socketpair()), named_socket(f"\0cuda-uvmfd-{os.getpid()}")
    processes = holding(*os.pipe(), *pair, *cuda, os.open(__file__, os.O_RDONLY), os.eventfd(0))
    assert processes.check_holdings() is None
    assert processes.size() > 0


def test_a_frozen_program_is_kept_stopped_until_it_is_thawed(tmp_path, holding):
    processes, status = holding(), tmp_path / "proc/301/status"
    with processes.kept_stopped():
        assert until(lambda: "(stopped)" in status.read_text())
    assert until(lambda: "(stopped)" not in status.read_text())


def test_a_mapped_file_is_opened_so_that_it_can_be_mapped_again(tmp_path, root, cleanup):
    (tmp_path / "proc/301").symlink_to(f"/proc/{os.getpid()}")
    for name, mode, access in (("read", "rb", mmap.ACCESS_READ), ("written\nto", "r+b", mmap.ACCESS_WRITE)):
        (tmp_path / name).write_bytes(bytes(9))
        with (tmp_path / name).open(mode) as file:
            cleanup.enter_context(mmap.mmap(file.fileno(), 0, access=access))

    def flags(name):
        asked = (os.O_RDONLY, os.O_WRONLY | os.O_APPEND, os.O_PATH)
        files = [{"path": str(tmp_path / name), "flags": each} for each in asked]
        return [file["flags"] for file in Processes(root).with_mappings(files)]

    assert flags("not mapped") == [os.O_RDONLY, os.O_WRONLY | os.O_APPEND, os.O_PATH]
    assert flags("read") == [os.O_RDONLY, os.O_RDWR | os.O_APPEND, os.O_PATH]
    assert flags("written\nto") == [os.O_RDWR, os.O_RDWR | os.O_APPEND, os.O_PATH]


def test_only_private_anonymous_memory_may_be_loaded_late(tmp_path, root, cleanup):
    def is_late(flags):
        memory = cleanup.enter_context(mmap.mmap(-1, 4096, flags=flags))
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        return any(start <= address < end for start, end in Processes(root).loadable_late(301))

    (tmp_path / "proc/301").mkdir()
    (tmp_path / "proc/301/maps").symlink_to(f"/proc/{os.getpid()}/maps")
    (tmp_path / "proc/301/status").write_text("Name:\tprogram\nVmLck:\t       0 kB\n")
    assert (is_late(mmap.MAP_PRIVATE), is_late(mmap.MAP_SHARED)) == (True, False)
    (tmp_path / "proc/301/status").write_text("Name:\tprogram\nVmLck:\t       4 kB\n")
    assert not is_late(mmap.MAP_PRIVATE)
