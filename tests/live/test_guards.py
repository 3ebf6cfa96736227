"""What the privileged part checks, on images made here. Nothing in this file starts a program."""

import os
import socket
import stat
import struct
import threading
from types import SimpleNamespace

import pytest

from moorage_live import files, gpus, privileged
from moorage_live.errors import LiveError
from moorage_live.privileged import IN_PARENT, LAZY, PAGE, PRESENT, Link, Refused, decode, encode, entries
from moorage_live.receiving import check_fit, loads_lazily
from moorage_live.sending import converged

KEY = b"k" * 32
ADA = SimpleNamespace(uid=1500, gid=1500, groups=[100])


def image(path, *messages):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"8 magics")
    privileged.rewrite(path, [encode(message) for message in messages])


@pytest.fixture
def meet():
    """Returns two links, or their errors, and the sockets under them."""
    sockets = []

    def meet(key=KEY, uid=1500, *, sending=False):
        sockets.extend(ends := socket.socketpair())
        made = {}

        def make(end, *arguments, **options):
            try:
                made[end] = Link(ends[end], *arguments, **options)
            except Refused as error:
                made[end] = error

        thread = threading.Thread(target=make, args=(0, KEY, 1500), kwargs={"sending": True})
        thread.start()
        make(1, key, uid, sending=sending)
        thread.join()
        return made[0], made[1]

    yield meet
    for sock in sockets:
        sock.close()


@pytest.mark.parametrize("other", [{"key": b"x" * 32}, {"uid": 1501}, {"sending": True}], ids=str)
def test_keepers_meet_only_with_one_key_for_one_user_in_one_direction(meet, other):
    assert all(isinstance(end, Refused) for end in meet(**other))


@pytest.mark.parametrize("fault", ["changed", "dropped", "repeated", "of another move", "too long"])
def test_a_frame_that_the_other_keeper_did_not_send_next_is_refused(meet, fault):
    source, destination = meet()

    def captured(sender, receiver):
        sender.send(b"pages")
        return receiver.socket.recv(100)

    first, second = captured(source, destination), captured(source, destination)
    if fault == "repeated":
        source.socket.sendall(first)
        assert destination.receive() == b"pages"
    frames = {"changed": first[:-1] + b"!", "dropped": second, "repeated": first}
    frames |= {"of another move": captured(*meet()), "too long": struct.pack("!I", 2**31) + first[4:]}
    source.socket.sendall(frames[fault])
    with pytest.raises(Refused, match="changed on its way"):
        destination.receive()


@pytest.mark.parametrize(("text", "mode"), [("k" * 32, 0o640), ("short", 0o600), (None, 0)])
def test_a_key_that_is_missing_short_or_readable_by_others_is_not_used(tmp_path, monkeypatch, text, mode):
    monkeypatch.setattr(privileged, "KEY", tmp_path / "key")
    if text:
        privileged.KEY.write_text(text)
        privileged.KEY.chmod(mode)
    with pytest.raises(Refused, match="The node's key"):
        privileged.read_key()


@pytest.mark.parametrize(
    ("answers", "why_not"),
    [
        ({}, "needs CRIU 3.17"),
        ({"criu --version": "Version: 3.16.1"}, "needs CRIU 3.17"),
        ({"criu --version": "Version: 4.1.1"}, "can't track changed pages"),
        ({"criu --": "Version: 4.1.1", "nvidia-smi --": "NVIDIA H100, 580.65\n"}, "lacks cuda_plugin.so"),
        ({"criu --": "Version: 4.1.1"}, ""),
    ],
)
def test_the_probe_says_what_a_node_lacks(monkeypatch, answers, why_not):
    def output(*command):
        return next((text for start, text in answers.items() if " ".join(command).startswith(start)), None)

    monkeypatch.setattr(privileged, "output", output)
    monkeypatch.setattr(privileged, "PLUGINS", ())
    monkeypatch.setattr(privileged, "read_key", lambda: KEY)
    found = privileged.abilities(gpus="nvidia-smi --" in answers)
    assert why_not in found["why_not"] if why_not else not found["why_not"]
    assert len(found["key"]) == 16


def test_criu_is_told_where_the_probe_found_its_plugin(tmp_path, monkeypatch):
    (tmp_path / "amdgpu_plugin.so").touch()
    monkeypatch.setattr(privileged, "PLUGINS", (str(tmp_path / "none"), str(tmp_path)))
    privileged.check_gpu("amdgpu")
    started = []
    monkeypatch.setattr(privileged.subprocess, "Popen", lambda command, **_: started.append(command))
    privileged.Criu("dump", tmp_path)
    assert started[0][-2:] == ["--libdir", str(tmp_path)]


def core(folder, changes):
    held = {**{n: [1500] for n in range(1, 9)}, **{n: [0, 0] for n in (9, 10, 11)}, 13: [0], 14: [100]}
    image(folder / "core-301.img", {1: [1], 5: [encode({10: [encode(held | changes)]})]})


@pytest.mark.parametrize(
    "changes",
    [{3: [0]}, {7: [1501]}, {4: [0]}, {14: [100, 27]}, {10: [0, 1]}, {19: [4, 0]}, {13: [4]}],
    ids=str,
)
def test_only_the_callers_own_credentials_are_restored(tmp_path, changes):
    core(tmp_path, {})
    privileged.check_credentials(tmp_path, ADA)
    core(tmp_path, changes)
    with pytest.raises(Refused):
        privileged.check_credentials(tmp_path, ADA)


def plain_file(number, path):
    return {1: [1], 2: [number], 3: [encode({1: [number], 2: [os.O_RDWR], 3: [7], 6: [path], 8: [9]})]}


def unix_socket(name):
    return {1: [5], 2: [9], 16: [encode({11: [name]})]}


@pytest.mark.parametrize(
    "entry", [*({1: [kind], 2: [9]} for kind in (3, 4, 8, 10, 11, 13, 14, 15, 99)), unix_socket(b"/run/x\0")]
)
def test_what_root_would_have_to_open_is_refused(tmp_path, entry):
    allowed = [plain_file(1, b"/data/a"), {1: [2], 2: [2]}, unix_socket(b"")]
    image(tmp_path / "files.img", *allowed)
    assert [(f["path"], f["position"]) for f in privileged.open_files(tmp_path, 1500)] == [("/data/a", 7)]
    image(tmp_path / "files.img", *allowed, entry)
    with pytest.raises(Refused, match="Use handoff or checkpoint"):
        privileged.open_files(tmp_path, 1500)


@pytest.mark.parametrize(("owner", "kind"), [(0, stat.S_IFREG), (1500, stat.S_IFCHR), (1500, stat.S_IFDIR)])
def test_only_the_callers_own_plain_deleted_files_are_carried(tmp_path, owner, kind):
    image(tmp_path / "files.img", plain_file(1, b"/tmp/gone"))
    image(tmp_path / "remap-fpath.img", {1: [1], 2: [26], 3: [1]})
    image(tmp_path / "ghost-file-1a.img", {1: [1500], 3: [stat.S_IFREG]})
    assert privileged.open_files(tmp_path, 1500)[0]["deleted"]
    image(tmp_path / "ghost-file-1a.img", {1: [owner], 3: [kind]})
    with pytest.raises(Refused, match="deleted"):
        privileged.open_files(tmp_path, 1500)


def test_criu_is_left_no_path_of_the_users(tmp_path):
    image(tmp_path / "files.img", plain_file(1, b"/etc/a"), plain_file(300, b"/etc/\xff"))
    before = privileged.open_files(tmp_path, 1500)
    privileged.rename_files(tmp_path)
    expected = [{**file, "path": f"/run/moorage-live/file-{file['id']}"} for file in before]
    assert privileged.open_files(tmp_path, 1500) == expected


def test_a_file_is_opened_again_where_it_was_and_is_never_emptied(tmp_path):
    (tmp_path / "data").write_text("0123456789")
    with open(privileged.reopen(str(tmp_path / "data"), os.O_RDWR | os.O_TRUNC, 4)) as file:
        assert (file.read(), os.get_blocking(file.fileno())) == ("456789", True)
    with pytest.raises(OSError, match="describes a process"):
        privileged.reopen("/proc/self/status", os.O_RDONLY, 0)


def test_only_private_pages_that_never_changed_are_loaded_late(tmp_path):
    rounds = [tmp_path / name for name in "123"]
    layouts = [
        [(0, 600, PRESENT | LAZY), (600, 1000, PRESENT | LAZY)],
        [(0, 100, IN_PARENT), (100, 200, PRESENT | LAZY), (200, 1000, IN_PARENT)],
        [(0, 300, IN_PARENT), (300, 310, PRESENT | LAZY), (310, 1000, IN_PARENT), (1000, 1100, PRESENT)],
    ]
    for folder, runs in zip(rounds, layouts, strict=True):
        made = ({1: [start * PAGE], 2: [end - start], 4: [flags]} for start, end, flags in runs)
        image(folder / "pagemap-301.img", {1: [65536]}, *made)
    areas = [{1: [0], 2: [900 * PAGE], 6: [0x22]}, {1: [900 * PAGE], 2: [1100 * PAGE], 6: [0x02]}]
    image(rounds[2] / "mm-301.img", {14: [encode(area) for area in areas]})
    image(rounds[2] / "mm-302.img", {})
    image(rounds[2] / "pagemap-302.img", {1: [65537]}, {1: [0], 2: [500], 4: [PRESENT | LAZY]})
    for name in ("inventory.img", "pstree.img"):
        image(rounds[2] / name)
    places = [privileged.page_runs(folder / "pagemap-301.img") for folder in rounds]

    def late(path):
        runs = map(decode, list(entries(path))[1:])
        return [(run[1][0] // PAGE, run[1][0] // PAGE + run[2][0]) for run in runs if run[4][0] & LAZY]

    assert privileged.defer_pages(rounds)
    for folder in rounds[::2]:
        assert late(folder / "pagemap-301.img") == [(0, 100), (200, 300), (310, 900)]
        assert late(folder / "pagemap-302.img") == []
    assert [privileged.page_runs(folder / "pagemap-301.img") for folder in rounds] == places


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


def test_other_gpus_are_mapped_in_the_jobs_order(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    monkeypatch.setattr(gpus, "output", lambda *_: "GPU-c\nGPU-d\n")
    assert gpus.device_map(["GPU-a", "GPU-b"], gpus.own_gpus(), "580.65") == "GPU-a=GPU-d,GPU-b=GPU-c"
    assert gpus.device_map(["GPU-a"], ["GPU-a"], "555.42") == ""
    with pytest.raises(LiveError, match="driver 580"):
        gpus.device_map(["GPU-a"], ["GPU-b"], "570.86")
    node = {"machine": "x86_64", "cpu_flags": [], "gpu": "NVIDIA H100", "gpu_driver": "580.65"}
    with pytest.raises(LiveError, match="Use handoff or checkpoint"):
        check_fit(node, node | {"gpu": "NVIDIA B200"})


def test_pages_load_late_only_where_there_is_room_for_them_twice(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1000")
    monkeypatch.delenv("MOORAGE_LIVE_LAZY", raising=False)
    sizes = [(400, False), (500, False), (400, True)]
    assert [loads_lazily(size * 2**20, gpu=gpu) for size, gpu in sizes] == [True, False, False]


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
    assert converged([size * 2**20 for size in megabytes]) == enough


def test_output_goes_only_to_the_callers_own_unnamed_pipes(tmp_path):
    os.mkfifo(tmp_path / "named")
    fds, uid = [*os.pipe(), os.open(tmp_path / "named", os.O_PATH)], os.geteuid()
    found = [privileged.is_own_pipe(*case) for case in ((fds[1], uid), (fds[1], uid + 1), (fds[2], uid))]
    for fd in fds:
        os.close(fd)
    assert found == [True, False, False]
