"""Login nodes fetch keys, and Moorage allocates uids."""

import json
import os
import pwd
import secrets
import socket
import subprocess
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

from federation.actions.logins import authorized_keys, create_login_credential
from federation.actions.unix_ids import allocate_accounts
from federation.models import Cluster
from federation.slurm import authorized_keys as command
from portal.cli.main import main
from portal.id_ranges import id_range
from tenants.access import Actor
from tenants.actions.members import remove_member, set_role
from tenants.actions.ssh_keys import add_ssh_key
from tenants.actions.users import update_user
from tenants.errors import Conflict
from tenants.models import Contract, Membership, Project, Tenant, User
from tests.support.files import public_key
from tests.support.pages import visitor
from tests.support.portal import running_portal
from tests.support.sshd import new_key, running_sshd


def test_keys_open_only_a_cluster_that_their_tenant_may_use_now(world, unscoped):
    acme, other, hq = world.customer("acme"), world.customer("other"), Cluster.objects.get(name="hq")
    user = acme.member.user
    update_user(world.staff, user, unix_name="member", unix_uid=5000)
    set_role(world.staff, other.project, user.email, "viewer")
    key = add_ssh_key(acme.member, public_key()).key
    add_ssh_key(Actor(user, other.tenant), public_key())
    assert (authorized_keys(hq, "member", 5000), authorized_keys(hq, "member", 5001)) == ([key], [])
    for rows, field, value in (
        (User.objects.filter(pk=user.pk), "is_active", False),
        (Membership.objects.filter(user=user, tenant=acme.tenant), "role", "viewer"),
        (Tenant.objects.filter(slug="acme"), "state", "suspended"),
        (Tenant.objects.filter(slug="acme"), "regions", ["elsewhere"]),
        (Project.objects.filter(tenant=acme.tenant), "expires_at", timezone.now()),
        (Contract.objects.filter(tenant=acme.tenant), "ends", timezone.now()),
    ):
        before = getattr(rows.get(), field)
        rows.update(**{field: value})
        assert authorized_keys(hq, "member", 5000) == [], field
        rows.update(**{field: before})

    def status(secret, url="/ssh/authorized-keys?user=member&uid=5000"):
        return visitor("localhost").get(url, headers={"Authorization": f"Bearer {secret}"}).status_code

    secret = create_login_credential(world.staff, hq)[1]
    assert [status(secret), status(world.token(world.staff)), status(secret, "/api/v1/clusters/")] == [
        200,
        401,
        401,
    ]
    assert status(secret, "/ssh/authorized-keys?user=member&uid=x") == 400
    assert world.api(acme.owner).post("/api/v1/login-credentials/", {"cluster": "hq"}).status_code == 403


def test_a_uid_is_allocated_once_to_those_who_need_one_and_never_again(world, unscoped, settings):
    acme = world.customer("acme")
    User.objects.exclude(pk=acme.admin.user.pk).update(last_login=timezone.now())

    def accounts():
        allocate_accounts()
        return dict(User.objects.filter(unix_managed=True).values_list("unix_name", "unix_uid"))

    assert accounts() == {}
    settings.UNIX_UIDS = id_range("UIDS", "70000-70002")
    update_user(world.staff, acme.owner.user, unix_name="claimed", unix_uid=70000)
    assert accounts() == accounts() == {"member-70001": 70001}
    member = User.objects.get(unix_uid=70001)
    with pytest.raises(Conflict, match="already belongs"):
        update_user(world.staff, acme.owner.user, unix_uid=70001)
    update_user(world.staff, member, unix_name="theirs")
    assert (member.unix_uid, member.unix_managed) == (None, False)
    world.token(acme.admin)
    assert accounts() == {"admin-70002": 70002}
    update_user(world.staff, member, unix_name="")
    assert accounts() == {"admin-70002": 70002}
    for wrong in ("0-5000", "9000-8000", "7000"):
        with pytest.raises(ImproperlyConfigured, match="FIRST-LAST"):
            id_range("UIDS", wrong)


def test_a_silent_moorage_costs_a_login_only_the_time_out_and_its_cache_runs_out(tmp_path):
    account, key = SimpleNamespace(pw_name="member", pw_uid=5000), public_key()
    (tmp_path / "member.5000").write_text(key)
    program = "import json, sys, types, runpy; print(*runpy.run_path(sys.argv[1])['keys_of']"
    program += f"(json.loads(sys.argv[2]), types.SimpleNamespace(**{vars(account)})), end='')"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        base = {
            "url": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "credential": "x",
            "timeout_seconds": 0.1,
        }
        for more, printed in (
            ({}, ""),
            ({"cache": str(tmp_path)}, key),
            ({"cache": str(tmp_path), "cache_hours": 0}, ""),
        ):
            argv = ["/usr/bin/python3", "-IS", "-c", program, command.__file__, json.dumps(base | more)]
            done = subprocess.run(argv, capture_output=True, text=True, timeout=60)
            assert (done.stdout, "no answer came in time" in done.stderr) == (printed, True)


@pytest.fixture
def unix_user():
    name = f"mgt{secrets.token_hex(3)}"
    subprocess.run(
        ["/usr/sbin/useradd", "--no-create-home", "--home-dir=/", "--password=*", name], check=True
    )
    yield name
    subprocess.run(["/usr/sbin/userdel", "--force", name], capture_output=True)


@pytest.mark.skipif(os.geteuid() != 0, reason="Making a Unix user takes root.")
def test_a_real_sshd_lets_in_a_member_with_their_key(committed, world, unscoped, unix_user, tmp_path):
    acme = world.customer("acme")
    update_user(world.staff, acme.member.user, unix_name=unix_user, unix_uid=pwd.getpwnam(unix_user).pw_uid)
    for name in ("mine", "unknown"):
        new_key(tmp_path / name)
    (tmp_path / "cache").mkdir()
    program, settings = tmp_path / "program", tmp_path / "settings"
    fetch = {
        "AuthorizedKeysFile": "none",
        # sshd wants a program that only root can change, so none in a temporary folder.
        "AuthorizedKeysCommand": f"/usr/bin/python3 -IS {program} {settings} %u",
        "AuthorizedKeysCommandUser": "root",
    }
    with running_sshd(**fetch) as sshd:
        (tmp_path / "hosts").write_text(f"node {sshd.access['ssh_host_key']}")

        def logs_in(key="mine"):
            options = [
                "BatchMode=yes",
                "IdentitiesOnly=yes",
                "HostKeyAlias=node",
                f"UserKnownHostsFile={tmp_path}/hosts",
            ]
            login = ["-i", tmp_path / key, "-p", str(sshd.access["ssh_port"]), f"{unix_user}@127.0.0.1"]
            argv = ["ssh", "-F", "/dev/null", *(f"-o{option}" for option in options), *login, "id -un"]
            return unix_user in subprocess.run(argv, capture_output=True, text=True, timeout=60).stdout

        with running_portal() as port:
            url = f"http://localhost:{port}"

            def run(actor, *words):
                env = {"MOORAGE_URL": url, "MOORAGE_TOKEN": world.token(actor)}
                return CliRunner().invoke(main, list(map(str, words)), env=env)

            program.write_text(run(world.staff, "login-node", "script").stdout)
            printed = json.loads(
                run(world.staff, "login-node", "create", "hq", "--host", "login.example").stdout
            )
            settings.write_text(json.dumps(printed | {"url": url, "cache": f"{tmp_path}/cache"}))
            assert "it was not sent" in run(acme.member, "ssh-key", "add", tmp_path / "mine").output
            assert run(acme.member, "ssh-key", "add", tmp_path / "mine.pub").exit_code == 0
            assert "login.example" in run(acme.member, "ssh-key", "account").stdout
            assert (logs_in(), logs_in("unknown")) == (True, False), sshd.log.read_text()

            set_role(world.staff, acme.tenant, acme.member.user.email, "billing")
            remove_member(world.staff, acme.project, acme.member.user.email)
            assert (logs_in(), os.listdir(tmp_path / "cache")) == (False, [])
            set_role(world.staff, acme.project, acme.member.user.email, "member")
            assert logs_in()
        assert logs_in(), "While Moorage is down, the last answer holds."
