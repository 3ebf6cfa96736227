"""The command and the site file, and the client over real HTTP."""

import json
import stat
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from federation.members.access import MemberAccess
from federation.members.client import Declined, MemberClient
from federation.models import Cluster, Link
from federation.slurm.errors import Unreachable
from portal.site_workers import SiteWorkers
from portal.sitefile.applying import apply_site
from tenants.errors import Refused
from tests.support.pages import visitor


def test_the_command_refuses_a_loop_and_keeps_the_token_out_of_the_database(
    command_of, world, live_server, tmp_path, monkeypatch
):
    token, staff = world.token(world.customer("guest").member), command_of(world.staff)
    line = f"cluster join far {live_server.url} --token-file - --open-to acme --timeout 0"
    line += f" --secrets-dir {tmp_path}"
    assert "Its offer can't be read" in staff(line, input="mg_wrong", fails=True)
    assert "far is this Moorage" in staff(line, input=token, fails=True)
    assert (list(tmp_path.iterdir()), Cluster.objects.filter(name="far").exists()) == ([], False)

    monkeypatch.setattr("scheduling.members.offering.own_identity", lambda: "f" * 32)
    assert staff(f"{line} --json", input=token)["kind"] == "moorage"
    path = tmp_path / "far.json"
    assert json.loads(path.read_text()) == {"url": live_server.url, "token": token, "project": "main"}
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert token not in str(list(Cluster.objects.values()))
    assert SiteWorkers(tmp_path, pytest.fail)._usable(path)
    assert "is there already" in staff(line, input=token, fails=True)
    assert staff("cluster set far --open-to * --json")["open_to"] == "*"


def test_a_site_file_and_the_admin_name_a_member(world, unscoped):
    text = b"clusters:\n  - {name: far, kind: moorage, open_to: 'acme, globex'}\n"
    assert apply_site(world.staff, text).changes == ["Create cluster far"]
    assert not apply_site(world.staff, text).changes
    far = Cluster.objects.get(name="far")
    assert [far.is_open_to(slug) for slug in ("globex", "glob")] == [True, False]
    assert not Link.objects.exists()
    for entry, why in [
        ("name: far, kind: slurm", "can't change"),
        ("name: hq, open_to: acme", "Only another Moorage"),
        ("name: new, kind: moorage, observe_only: true", "no policy to observe"),
        ("name: new, kind: moorage, open_to: 'a b'", "with commas"),
    ]:
        with pytest.raises(Refused, match=why):
            apply_site(world.staff, f"clusters:\n  - {{{entry}}}\n".encode())

    form = {
        "name": "near",
        "kind": "moorage",
        "open_to": "*",
        "secret": "near",
        "policy_approval": "automatic",
    }
    form |= {"requests_per_second": 20, "queue_threshold": 5, "most_nodes_out": 2}
    assert (
        visitor("localhost", world.staff.user).post("/admin/federation/cluster/add/", form).status_code == 302
    )
    assert Cluster.objects.get(name="near").is_moorage


@pytest.mark.parametrize(
    ("values", "why"),
    [
        ({"url": "http://far.example", "token": "t"}, "must begin with https"),
        ({"url": "https://me:word@far.example", "token": "t"}, "https://HOST"),
        ({"url": "https://far.example", "token": "t\nHost: x"}, "not a token"),
        ({"url": "https://far.example"}, "lacks token"),
        ({"url": "https://far.example", "token": "t", "ssh_host": "x"}, "unknown key"),
    ],
)
def test_an_access_file_is_checked(values, why):
    with pytest.raises(ValueError, match=why):
        MemberAccess.from_json(json.dumps(values))


def test_only_moorages_own_refusal_counts_as_one():
    error, asked = b'{"error": {"code": "x", "message": "No."}}', []
    answers = {"refused": (400, error), "proxy": (400, b"<html>"), "busy": (503, error), "moved": (307, b"")}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path.removeprefix("/api/v1/"))
            status, text = answers[asked[-1]]
            self.send_response(status)
            self.send_header("Location", "/api/v1/refused")
            self.end_headers()
            self.wfile.write(text)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        client = MemberClient(MemberAccess(url=f"http://127.0.0.1:{server.server_port}", token="t"), 60)
        try:
            for path in answers:
                with pytest.raises(Declined if path == "refused" else Unreachable):
                    client.call("GET", path)
        finally:
            server.shutdown()
    assert asked == list(answers)
