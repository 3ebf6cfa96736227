"""What the privileged part checks, on images made here. Nothing in this file starts CRIU."""

import io
import os
import socket
import stat
import subprocess
import sys
from types import SimpleNamespace

import pytest

from moorage_live.keeper import criu, guards, main, seal
from moorage_live.keeper.protobuf import decode, encode, read_image, write_image
from moorage_live.keeper.wire import Refused
from moorage_live.packing import packed_keeper

ADA = SimpleNamespace(uid=1500, gid=1500, groups=[100])


def image(path, *messages):
    write_image(path, b"8 magics", messages)


@pytest.fixture
def key(tmp_path, monkeypatch):
    monkeypatch.setattr(seal, "KEY", tmp_path / "key")
    seal.KEY.touch(0o600)
    seal.KEY.write_text("k" * 32)
    return seal.KEY


@pytest.fixture
def sealed(tmp_path, key):
    for folder in ("here", "there"):
        (tmp_path / folder).mkdir()
    for name, size in (
        ("core-301.img", 99),
        ("empty.img", 0),
        ("ghost.img", 2 * seal.PIECE + 1),
        ("x.log", 1),
    ):
        (tmp_path / "here" / name).write_bytes(b"i" * size)
    seal.send(tmp_path / "here", stream := io.BytesIO(), 1500)
    return stream.getvalue()


def test_signed_images_arrive_whole(tmp_path, sealed):
    seal.receive(tmp_path / "there", io.BytesIO(sealed), 1500)
    found = {path.name: path.read_bytes() for path in (tmp_path / "there").iterdir()}
    assert found == {path.name: path.read_bytes() for path in (tmp_path / "here").glob("*.img")}


@pytest.mark.parametrize(
    "fault", ["changed", "renamed", "one less", "cut", "unsigned", "uid", "key", "release"]
)
def test_images_that_no_keeper_signed_for_this_user_are_refused(tmp_path, key, sealed, monkeypatch, fault):
    streams = {
        "changed": sealed.replace(b"iii", b"iIi", 1),
        "renamed": sealed.replace(b"core-301", b"core-302"),
        "one less": sealed.replace(seal.HEAD.pack(b"empty.img", 0), b""),
        "cut": sealed[:5000],
        "unsigned": sealed[:-64],
    }
    if fault == "key":
        key.write_text("x" * 32)
    if fault == "release":
        monkeypatch.setattr(seal, "VERSION", 99)
    with pytest.raises(Refused, match="changed on their way"):
        seal.receive(tmp_path / "there", io.BytesIO(streams.get(fault, sealed)), 1500 + (fault == "uid"))


def test_an_images_name_leads_nowhere_but_into_its_folder(tmp_path, sealed):
    with pytest.raises(Refused):
        seal.receive(tmp_path / "there", io.BytesIO(seal.HEAD.pack(b"../out.img", 1) + b"x"), 1500)
    assert not (tmp_path / "out.img").exists()


@pytest.mark.parametrize(
    "spoil", [lambda key: key.chmod(0o640), lambda key: key.write_text("short"), lambda key: key.unlink()]
)
def test_a_key_that_is_missing_short_or_readable_by_others_is_not_used(key, spoil):
    spoil(key)
    with pytest.raises(Refused, match="The node's key"):
        seal.signer(1500)


@pytest.mark.parametrize(
    ("answers", "why_not"),
    [
        ({}, "needs CRIU 3.17"),
        ({"criu --version": "Version: 3.16.1"}, "needs CRIU 3.17"),
        ({"criu --version": "Version: 4.1.1"}, "can't track changed pages"),
        ({"criu --": "Version: 4.1.1"}, ""),
    ],
)
def test_the_probe_says_what_a_node_lacks(monkeypatch, key, answers, why_not):
    def output(*command):
        return next((text for start, text in answers.items() if " ".join(command).startswith(start)), None)

    monkeypatch.setattr(criu, "output", output)
    found = main.probe()
    assert why_not in found["why_not"] if why_not else not found["why_not"]
    assert len(found["key"]) == 16


def test_criu_is_told_where_the_probe_finds_its_plugin(tmp_path, key, monkeypatch):
    (tmp_path / "amdgpu_plugin.so").touch()
    monkeypatch.setattr(criu, "PLUGINS", (str(tmp_path / "none"), str(tmp_path)))
    monkeypatch.setattr(criu, "find_plugins", criu.find_plugins.__wrapped__)
    monkeypatch.setattr(criu, "output", lambda *_: None)
    assert main.probe()["gpu_parts"][0] == "amdgpu_plugin.so"
    started, ended = [], SimpleNamespace(poll=int, wait=int)
    monkeypatch.setattr(criu.subprocess, "Popen", lambda command, **_: started.append(command) or ended)
    criu.Criu("pre-dump", tmp_path).finish()
    assert f"--libdir={tmp_path}" in started[0]


def test_cuda_checkpoint_is_given_the_other_gpus_only_when_it_restores(tmp_path, monkeypatch):
    monkeypatch.setattr(criu.shutil, "which", lambda *_, **__: "/bin/echo")
    criu.map_gpus(tmp_path, pairs := f"GPU-{'a' * 36}=GPU-{'b' * 36}")
    for action, more in (("lock", ""), ("restore", f" --device-map {pairs}")):
        said = subprocess.check_output([tmp_path / "cuda-checkpoint", "--action", action], text=True)
        assert said == f"--action {action}{more}\n"
    with pytest.raises(Refused, match="UUIDs"):
        criu.map_gpus(tmp_path, f"{pairs}; id")


def test_the_installed_file_needs_nothing_beside_it_and_is_the_same_each_time(tmp_path):
    subprocess.run([sys.executable, "-m", "moorage_live.packing", tmp_path / "moorage-live"], check=True)
    assert (tmp_path / "moorage-live").read_bytes() == packed_keeper()
    done = subprocess.run([sys.executable, "-IS", tmp_path / "moorage-live"], capture_output=True, text=True)
    assert (done.returncode, done.stderr[:25]) == (2, "Usage: moorage-live probe")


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
    guards.check_credentials(tmp_path, ADA)
    core(tmp_path, changes)
    with pytest.raises(Refused):
        guards.check_credentials(tmp_path, ADA)


def plain_file(number, path):
    return {1: [1], 2: [number], 3: [encode({1: [number], 2: [os.O_RDWR], 3: [7], 6: [path], 8: [9]})]}


def unix_socket(name):
    return {1: [5], 2: [9], 16: [encode({11: [name]})]}


def paths(folder):
    return [decode(entry[3][0])[6][0] for entry in read_image(folder / "files.img")]


@pytest.mark.parametrize(
    "entry", [*({1: [kind], 2: [9]} for kind in (3, 4, 8, 10, 11, 13, 14, 15, 99)), unix_socket(b"/run/x\0")]
)
def test_what_root_would_have_to_open_is_refused(tmp_path, entry):
    allowed = [plain_file(1, b"/data/a"), {1: [2], 2: [2]}, unix_socket(b"")]
    image(tmp_path / "files.img", *allowed)
    assert [(f["path"], f["position"]) for f in guards.take_out_paths(tmp_path, 1500)] == [("/data/a", 7)]
    image(tmp_path / "files.img", *allowed, entry)
    with pytest.raises(Refused, match="Use handoff or checkpoint"):
        guards.take_out_paths(tmp_path, 1500)


@pytest.mark.parametrize(("owner", "kind"), [(0, stat.S_IFREG), (1500, stat.S_IFCHR), (1500, stat.S_IFDIR)])
def test_only_the_callers_own_plain_deleted_files_are_carried(tmp_path, owner, kind):
    image(tmp_path / "files.img", plain_file(1, b"/tmp/gone"))
    image(tmp_path / "remap-fpath.img", {1: [1], 2: [26], 3: [1]})
    image(tmp_path / "ghost-file-1a.img", {1: [1500], 3: [stat.S_IFREG]})
    assert (guards.take_out_paths(tmp_path, 1500), paths(tmp_path)) == ([], [b"/run/moorage-live/file-1"])
    image(tmp_path / "ghost-file-1a.img", {1: [owner], 3: [kind]})
    with pytest.raises(Refused, match="deleted"):
        guards.take_out_paths(tmp_path, 1500)


def test_criu_is_left_no_path_of_the_users_and_the_user_cannot_replace_the_root(tmp_path):
    image(
        tmp_path / "files.img", plain_file(1, b"/etc/a"), plain_file(2, b"/"), plain_file(300, b"/etc/\xff")
    )
    wanted = [(file["name"], os.fsencode(file["path"])) for file in guards.take_out_paths(tmp_path, 1500)]
    assert wanted == [("file-1", b"/etc/a"), ("file-300", b"/etc/\xff")]
    assert paths(tmp_path) == [b"/run/moorage-live/file-1", b"/", b"/run/moorage-live/file-300"]


def test_amds_devices_keep_the_names_by_which_its_plugin_knows_them(tmp_path):
    names = [b"/dev/kfd", b"/dev/dri/renderD128", b"/dev/dri/renderD128/../card0"]
    image(tmp_path / "files.img", *(plain_file(*each) for each in enumerate(names)))
    guards.take_out_paths(tmp_path, 1500)
    assert paths(tmp_path) == [*names[:2], b"/run/moorage-live/file-2"]


def test_criu_is_handed_only_files_and_the_callers_own_unnamed_pipes(tmp_path):
    def name_given(name, fd, uid=None):
        try:
            return guards.name_for_criu(name, fd, uid or os.geteuid())
        except Refused:
            return None

    os.mkfifo(tmp_path / "named")
    folder, named = (os.open(path, os.O_PATH) for path in (tmp_path, tmp_path / "named"))
    fds = [folder, named, socket.socket(socket.AF_UNIX).detach(), *os.pipe()]
    assert [name_given("file-7", fd) for fd in fds] == ["run/moorage-live/file-7", *[None] * 4]
    assert [name_given("pipe:[7]", fd) for fd in fds] == [*[None] * 3, "pipe:[7]", "pipe:[7]"]
    assert not name_given("pipe:[7]", fds[-1], uid=os.geteuid() + 1)
    assert not any(name_given(name, folder) for name in ("/", ".", "", "file-7/..", "etc/passwd"))
    for fd in fds:
        os.close(fd)
