"""Files through the API, the pages and the command, down to the real wrapper on a real disk."""

import ast
import json
import os
import shutil
from datetime import timedelta
from urllib.parse import urlencode

import pytest
from click.testing import CliRunner
from django.utils import timezone
from django_scopes import scopes_disabled

from federation.actions.folders import MOST_USED_BYTES, adjust_use, set_storage_quota
from federation.actions.volumes import delete_volume, update_volume
from federation.models import Cluster
from federation.models.folders import ProjectFolder
from federation.slurm import as_user_files, as_user_folders
from federation.slurm.wrapper import WRAPPER_SOURCE
from portal.cli.main import main
from scheduling.files import errands, tasks
from scheduling.files.browsing import download
from scheduling.files.errands import PIECE_BYTES
from scheduling.files.places import find_place
from scheduling.models.uploads import Upload
from scheduling.site import folders
from tenants.actions.members import remove_member, set_role
from tenants.actions.projects import create_project
from tenants.errors import Conflict, NotFound, Unavailable
from tenants.models import AuditEntry, Letter, Project
from tests.support.files import Disk, tick
from tests.support.pages import body, signed_in, start, words
from tests.support.portal import running_portal


@pytest.fixture
def disk(world, settings, monkeypatch, tmp_path):
    return Disk(world, settings, monkeypatch, tmp_path)


def at(path, route="files/", **more):
    return f"/api/v1/{route}?{urlencode({'project': 'main', 'path': path} | more)}"


def names(disk, path=""):
    return [entry["name"] for entry in disk.api.get(at(path)).json()["results"]]


def begin(disk, path, size, **more):
    return disk.api.post("/api/v1/uploads/", {"project": "main", "path": path, "size": size} | more)


def put(disk, begun, offset, data):
    url = f"/api/v1/uploads/{begun.json()['id']}/?offset={offset}"
    return disk.api.put(url, data, content_type="application/octet-stream")


def test_a_file_appears_only_when_whole_and_replaces_none_unasked(disk):
    begun = begin(disk, "a.txt", 6)
    assert put(disk, begun, 0, b"abc").json()["received"] == 3
    assert (names(disk), (disk.root / "a.txt").exists()) == ([], False)
    assert [put(disk, begun, *piece).status_code for piece in ((4, b"ef"), (3, b"defg"))] == [409, 400]
    assert [put(disk, begun, 2, b"cdef").json()["done"] for _ in range(2)] == [True, True]
    assert ((disk.root / "a.txt").read_text(), disk.folder.used_bytes) == ("abcdef", 6)

    assert begin(disk, "a.txt", 1).status_code == 409
    assert put(disk, begin(disk, "a.txt", 1, overwrite=True), 0, b"z").json()["done"]
    assert ((disk.root / "a.txt").read_text(), disk.folder.used_bytes) == ("z", 1)
    racing = begin(disk, "b.txt", 1)
    (disk.root / "b.txt").write_text("a job's")
    assert (put(disk, racing, 0, b"x").status_code, (disk.root / "b.txt").read_text()) == (409, "a job's")

    assert disk.api.delete(f"/api/v1/uploads/{begin(disk, 'cancelled', 9).json()['id']}/").status_code == 204
    put(disk, begin(disk, "forgotten", 9), 0, b"half")
    with scopes_disabled():
        Upload.objects.update(touched_at=timezone.now() - timedelta(hours=2))
    tick()
    assert sorted(os.listdir(disk.root)) == ["a.txt", "b.txt"]


def test_overwriting_keeps_the_mode_and_a_lost_last_reply_is_counted_once(disk, monkeypatch):
    def mode(path):
        return path.stat().st_mode & 0o7777

    disk.root.chmod(0o2770)
    (secret := disk.root / "secret").touch()
    secret.chmod(0o4700)
    begun = begin(disk, "secret", 1, overwrite=True)
    assert [mode(draft) for draft in disk.root.glob(".moorage-*")] == [0o700]
    secret.chmod(0o4500)
    assert (put(disk, begun, 0, b"x").status_code, mode(secret)) == (200, 0o500)

    repeated, dropped, forgotten, vanished = uploads = [begin(disk, name, 3) for name in "abcd"]
    real = errands._exchange

    def lose_the_reply(*arguments):
        real(*arguments)
        raise Unavailable("Lost.")

    with monkeypatch.context() as patch:
        patch.setattr(errands, "_exchange", lose_the_reply)
        assert [put(disk, begun, 0, b"abc").status_code for begun in uploads] == [503] * 4
    assert [put(disk, repeated, 0, b"abc").json()["done"] for _ in range(2)] == [True, True]
    assert (disk.folder.used_bytes, mode(disk.root / "a")) == (4, 0o660)
    disk.api.delete(f"/api/v1/uploads/{dropped.json()['id']}/")
    assert disk.folder.used_bytes == 7
    (disk.root / "d").unlink()
    assert put(disk, vanished, 0, b"abc").status_code == 404
    with scopes_disabled():
        Upload.objects.filter(pk=forgotten.json()["id"]).update(
            touched_at=timezone.now() - timedelta(hours=2)
        )
        tick()
        assert AuditEntry.objects.filter(action="file.upload").count() == 4
    assert sorted(os.listdir(disk.root)) == ["a", "b", "c", "secret"]


@scopes_disabled()
def test_the_quota_is_checked_again_whatever_an_upload_replaces(disk):
    set_storage_quota(disk.world.staff, disk.acme.project, disk.volume, 1)
    ProjectFolder.objects.update(used_bytes=10**9 - 10)
    uploads = []
    for name in "abc":
        uploads.append(begin(disk, name, 10, overwrite=True))
        Upload.objects.update(touched_at=timezone.now() - timedelta(minutes=6))
    pieces = zip(uploads, (b"x" * 10, b"x" * 10, b"x"), strict=True)
    assert [put(disk, begun, 0, data).status_code for begun, data in pieces] == [200, 409, 409]
    assert put(disk, begin(disk, "a", 10, overwrite=True), 0, b"y" * 10).json()["done"]

    replacing = begin(disk, "a", 10, overwrite=True)
    disk.api.delete(at("a"))
    assert put(disk, begin(disk, "b", 10), 0, b"z" * 10).json()["done"]
    assert put(disk, replacing, 0, b"y" * 10).json()["error"]["code"] == "over_quota"
    assert (os.listdir(disk.root), disk.folder.used_bytes) == (["b"], 10**9)


@scopes_disabled()
def test_no_folder_keeps_the_others_from_being_measured(disk, monkeypatch):
    sizes = {"acme_main": 2**64, "broken_main": None, "zeta_main": 5}
    monkeypatch.setattr(folders, "measure_folder", lambda slurm, folder, seconds: (sizes[folder.name], True))
    for slug in ("broken", "zeta"):
        disk.world.customer(slug)
    begin(disk, "forgotten", 9)
    Upload.objects.update(touched_at=timezone.now() - timedelta(hours=2))
    ProjectFolder.objects.update(measured_at=None)
    tick()
    found = [(f.used_bytes, bool(f.measured_at), bool(f.problem)) for f in ProjectFolder.objects.all()]
    assert found == [(MOST_USED_BYTES, True, False), (0, True, True), (5, True, False)]
    assert os.listdir(disk.root) == []
    for change, used in ((2**64, MOST_USED_BYTES), (-(2**64), 0)):
        adjust_use(disk.folder, change)
        assert disk.folder.used_bytes == used


@scopes_disabled()
def test_a_workload_reaches_a_projects_folder_only_as_that_project_allows(disk, tmp_path):
    acme, world, volume = disk.acme, disk.world, disk.volume.path
    world.customer("zeta")
    side = create_project(world.staff, acme.tenant, "side", "Side")
    tick()
    for name in ("zeta_main", "acme_side"):
        (disk.root.parent / name / "kept").write_text(name)
    (tmp_path / "link").symlink_to(disk.root.parent / "zeta_main")
    (tmp_path / "up").symlink_to(volume)
    workload = acme.submit()
    start(workload, "hq-h100-1", [0])

    def status(method, directory, path, route="files/", **more):
        workload.attempts.update(directory=str(directory))
        query = urlencode({"workload": workload.pk, "path": path} | more)
        return getattr(disk.api, method)(f"/api/v1/{route}?{query}").status_code

    for directory, path, expected in [
        (volume, "projects/zeta_main/kept", 404),
        (f"/{disk.root}/../zeta_main", "kept", 404),
        (tmp_path / "link", "kept", 400),
        (volume, "projects/acme_side/kept", 403),
    ]:
        assert status("get", directory, path, "files/content/") == expected, directory
    assert [status("get", volume, path) for path in ("", "projects")] == [200, 404]
    assert status("delete", tmp_path, "data", recursive=True) == 404
    assert status("delete", tmp_path / "up", "projects", recursive=True) == 400

    set_role(world.staff, side, acme.member.user.email, "member")
    Project.objects.filter(pk=side.pk).update(expires_at=timezone.now())
    assert status("get", volume, "projects/acme_side/kept", "files/content/") == 200
    assert status("delete", volume, "projects/acme_side/kept") == 409
    assert len(list(disk.root.parent.glob("*/kept"))) == 2

    set_storage_quota(world.staff, acme.project, disk.volume, 1)
    through = {"workload": workload.pk, "path": "projects/acme_main/big", "size": 6 * 10**8}
    assert disk.api.post("/api/v1/uploads/", through).status_code == 201
    assert begin(disk, "too", 6 * 10**8).status_code == 409


def test_odd_names_are_safe_and_nothing_leads_out_of_the_folder(disk, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "secret").write_text("secret")
    odd = [b" lead", b'<b>"q".html', b"back\\x41", b"caf\xc3\xa9", b"latin\xe9", b"new\nline"]
    for name in odd:
        (disk.root / os.fsdecode(name)).write_bytes(name)
    seen, url = [], at("", limit=4)
    while url:
        page = disk.api.get(url).json()
        seen, url = seen + [entry["path"] for entry in page["results"]], page["next"]
    assert seen == [" lead", '<b>"q".html', r"back\x5cx41", "café", r"latin\xe9", r"new\x0aline"]
    for name, path in zip(odd, seen, strict=True):
        got = disk.api.get(at(path, "files/content/"), headers={"Accept": "application/octet-stream"})
        assert b"".join(got.streaming_content) == name
        assert got["Content-Disposition"].startswith("attachment;")
        assert (got["Content-Type"], got["X-Content-Type-Options"]) == ("application/octet-stream", "nosniff")

    (disk.root / "tree").mkdir()
    (disk.root / "tree/door").symlink_to(outside)
    (disk.root / "link").symlink_to(outside / "secret")
    os.mkfifo(disk.root / "pipe")
    for path in (
        "../x",
        r"\x2e\x2e/x",
        r"tree\x2fdoor",
        r"\x00",
        "x" * 256,
        "tree/door/secret",
        "link",
        "pipe",
    ):
        assert disk.api.get(at(path, "files/content/")).status_code == 400, path
    assert [disk.api.get(at(path)).status_code for path in ("tree/door", "pipe", "none")] == [400, 400, 404]
    assert begin(disk, "tree/door/new", 1).status_code == 400
    assert [disk.api.delete(at(path)).status_code for path in ("/", "tree")] == [400, 409]
    assert begin(disk, "link", 0, overwrite=True).json()["done"]
    assert disk.api.delete(at("tree", recursive=True)).status_code == 204
    assert [(each.name, each.read_text()) for each in outside.iterdir()] == [("secret", "secret")]
    request = {"root": str(disk.root), **errands.wrapper_request("read", (b"..", b"x"), offset=0, limit=1)}
    assert as_user_files.answer(request)["os_error"] == "The path leads out of the folder"


def test_a_download_is_fetched_piece_by_piece_and_stops_if_the_file_or_the_right_changes(disk):
    file, member = disk.root / "log", disk.acme.member
    with member.scope():
        place = find_place(member, project="main")

        def begun():
            file.write_bytes(b"a" * (PIECE_BYTES + 5))
            disk.messages.clear()
            pieces = download(place, "log").pieces
            assert (len(next(pieces)), len(disk.messages)) == (PIECE_BYTES, 1)
            return pieces

        pieces = begun()
        with file.open("ab") as growing:
            growing.write(b"more")
        assert list(pieces) == [b"aaaaa"]
        pieces = begun()
        file.write_bytes(b"b" * (PIECE_BYTES + 4))
        with pytest.raises(Conflict, match="changed"):
            next(pieces)
        pieces = begun()
        remove_member(disk.acme.owner, disk.acme.project, member.user.email)
        with pytest.raises(NotFound):
            next(pieces)


def test_use_is_measured_and_a_quota_refuses_uploads_and_warns_once(disk):
    def measure():
        with scopes_disabled():
            ProjectFolder.objects.update(measured_at=None)
            tick()
            return disk.folder.used_bytes, Letter.objects.filter(subject__contains="storage quota").count()

    quota = {"project": "acme/main", "volume": "data", "quota_gb": 1}
    assert disk.world.api(disk.acme.owner).post("/api/v1/folders/", quota).status_code == 403
    assert disk.world.api(disk.world.staff).post("/api/v1/folders/", quota).json()["quota_gb"] == 1
    assert [begin(disk, name, 6 * 10**8).status_code for name in ("one", "one", "two")] == [201, 201, 409]

    (disk.root / "big").touch()
    os.truncate(disk.root / "big", 2 * 10**9)
    os.link(disk.root / "big", disk.root / "twin")
    (disk.root / "up").symlink_to(disk.root.parent)
    assert measure() == measure() == (2 * 10**9, 1)
    assert begin(disk, "small", 1).json()["error"]["code"] == "over_quota"
    assert "2 GB of 1 GB Over quota" in words(signed_in(disk.acme.member).get("/files/"))
    hurried = {"volume": disk.volume.path, "name": "acme_main", "seconds": 0}
    assert not as_user_folders.answer({"verb": "measure", "folders": [hurried]})["folders"][0]["whole"]

    disk.world.api(disk.world.staff).patch("/api/v1/volumes/data/", {"folder_quota_gb": 7})
    newcomer = disk.world.customer("new")
    tick()
    (started,) = disk.world.api(newcomer.viewer).get("/api/v1/folders/").json()["results"]
    assert (started["quota_gb"], started["ready"], disk.folder.quota_gb) == (7, True, 1)

    (disk.root / "twin").unlink()
    disk.api.delete(at("big"))
    assert begin(disk, "small", 1).status_code == 201
    with scopes_disabled():
        assert set_storage_quota(disk.world.staff, disk.acme.project, disk.volume, None).quota_gb is None
        delete_volume(disk.world.staff, disk.volume)
    assert disk.root.is_dir()


def test_who_may_open_what_and_when(disk, tmp_path):
    acme, world = disk.acme, disk.world
    statuses = [
        world.api(a).get(at("")).status_code for a in (acme.admin, acme.viewer, acme.owner, world.staff)
    ]
    assert statuses == [200, 403, 403, 400]

    workload = acme.submit()
    own = f"/api/v1/files/?workload={workload.pk}"
    with scopes_disabled():
        start(workload, "hq-h100-1", [0])
        workload.attempts.update(directory=str(tmp_path / "work"), stdout=f"{disk.root}/%j.log")
    (tmp_path / "work").mkdir()
    (tmp_path / "work/model.pt").touch()
    (disk.root / "kept").write_text("kept")
    assert disk.api.get(own).json()["results"][0]["name"] == "model.pt"
    assert disk.api.get(f"{own}&area=output").json()["results"][0]["name"] == "kept"
    assert disk.api.get(f"{own}&area=state").status_code == 404
    assert world.api(acme.admin).get(own).status_code == 403
    assert "model.pt" in words(signed_in(acme.member).get(f"/files/?workload={workload.pk}"))

    with scopes_disabled():
        Project.objects.update(expires_at=timezone.now())
    assert disk.api.get(at("kept", "files/content/")).getvalue() == b"kept"
    assert [r.status_code for r in (begin(disk, "new", 0), disk.api.delete(at("kept")))] == [409, 409]
    with scopes_disabled():
        Cluster.objects.update(state="suspect")
        assert disk.api.get(at("")).status_code == 503
        update_volume(world.staff, disk.volume, public=False)
    assert disk.api.get(at("")).status_code == 404


def test_a_message_is_good_once_and_transfers_leave_the_site_worker_threads(disk, monkeypatch):
    disk.api.post("/api/v1/files/", {"project": "main", "path": "once"})
    (disk.root / "once").rmdir()
    for message in (disk.messages[0], disk.messages[0][:-1], "junk"):
        tasks.run_file_errand(message)
    assert os.listdir(disk.root) == []

    monkeypatch.setattr(errands, "QUEUE_SECONDS", 0.05)
    hq = Cluster.objects.get(name="hq")

    def takes(user):
        try:
            return bool(errands._take_slot(hq, user, "held"))
        except Unavailable:
            return False

    assert [takes(user) for user in (0, 0, 0, 1, 1, 2)] == [True, True, False, True, False, False]


def test_a_wrapper_without_its_parts_still_reads_logs_and_says_what_it_lacks(disk, sshd, tmp_path):
    alone = shutil.copy(WRAPPER_SOURCE, tmp_path / "moorage-as-user")
    alone.chmod(0o755)
    disk.set_access(**sshd.access | {"wrapper": str(alone)})
    assert "Staff can install the new one" in disk.api.get(at("")).json()["error"]["message"]
    (disk.root / "log").write_text("hello")
    assert (
        tasks.connect(Cluster.objects.get(name="hq")).read_log("", f"{disk.root}/log", 0, 9).data == b"hello"
    )
    for path in (*WRAPPER_SOURCE.parent.glob("as_user*.py"), WRAPPER_SOURCE.with_name("authorized_keys.py")):
        ast.parse(path.read_text(), feature_version=(3, 6))


def test_the_page_works_without_script(disk, tmp_path):
    client, here = signed_in(disk.acme.member), "?project=main&volume=data"
    assert "This folder is empty" in words(client.get(f"/files/{here}"))
    assert "is made" in words(client.post(f"/files/folder/{here}", {"name": "<i>x"}, follow=True))
    (source := tmp_path / "notes.txt").write_text("notes")
    inside = f"{here}&path=%3Ci%3Ex"
    for outcome in ("notes.txt is uploaded", "It is there already"):
        with source.open() as file:
            shown = client.post(f"/files/upload/{inside}", {"files": file}, follow=True)
        assert (outcome in words(shown), "<i>x" in body(shown)) == (True, False)
    assert client.get(f"/files/download/{inside}/notes.txt").getvalue() == b"notes"
    assert "no slash" in words(client.post(f"/files/delete/{inside}", {"name": ""}, follow=True))
    client.post(f"/files/delete/{here}", {"name": "<i>x", "recursive": "1"})
    assert os.listdir(disk.root) == []
    assert client.get(f"/files/{inside}").status_code == 404


def test_the_command_carries_a_file_of_several_pieces_both_ways_under_asgi(committed, disk, tmp_path):
    content = os.urandom(PIECE_BYTES + 1000)
    (source := tmp_path / "data.bin").write_bytes(content)
    with running_portal() as port:
        env = {"MOORAGE_URL": f"http://localhost:{port}", "MOORAGE_TOKEN": disk.world.token(disk.acme.member)}

        def run(*words):
            return CliRunner().invoke(
                main, ["file", *map(str, words), "--project", "main", "--json"], env=env
            )

        for command in (
            ["mkdir", "in"],
            ["upload", source, "in/"],
            ["download", "in/data.bin", tmp_path / "back"],
        ):
            assert (done := run(*command)).exit_code == 0, done.output
        assert (tmp_path / "back").read_bytes() == (disk.root / "in/data.bin").read_bytes() == content
        assert run("download", "in/data.bin", "-").stdout_bytes == content
        assert "--overwrite" in run("download", "in/data.bin", tmp_path).output
        assert [entry["size"] for entry in json.loads(run("list", "in").stdout)] == [len(content)]
        assert json.loads(run("folders").stdout)[0]["used_bytes"] == len(content)
        assert (run("delete", "-r", "in").exit_code, os.listdir(disk.root)) == (0, [])
