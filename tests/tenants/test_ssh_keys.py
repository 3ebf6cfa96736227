import subprocess

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from django_scopes import scopes_disabled

from tenants.access import Actor
from tenants.actions.members import remove_member, set_role
from tenants.actions.ssh_keys import drop_keys_of_leavers
from tenants.errors import Refused
from tenants.models import Letter
from tenants.models.ssh_keys import SshKey
from tenants.public_keys import read_public_key
from tests.support.files import public_key
from tests.support.pages import body, signed_in, words
from tests.support.sshd import new_key

KEY = public_key()


def keygen(*arguments):
    return subprocess.run(["ssh-keygen", *arguments], capture_output=True, text=True, check=True).stdout


def test_a_key_is_read_as_openssh_reads_it_in_either_format(tmp_path):
    line = new_key(tmp_path / "key")
    wrapped = keygen("-e", "-f", tmp_path / "key.pub").replace("\n", "\r\n")
    for text in (line, f"\ufeff \n{line}\r\n", wrapped):
        key = read_public_key(text)
        assert key.line.split() == line.split()[:2]
        assert key.fingerprint == keygen("-l", "-f", tmp_path / "key.pub").split()[1]
    for private in (ec.generate_private_key(ec.SECP384R1()), rsa.generate_private_key(65537, 2048)):
        assert read_public_key(f"{public_key(private)} my\0 laptop").comment == "my laptop"


def test_what_is_not_one_strong_public_key_is_refused_with_the_reason(tmp_path):
    new_key(tmp_path / "key")
    for text, reason in {
        (tmp_path / "key").read_text(): "private key",
        "PuTTY-User-Key-File-3: ssh-ed25519\nEncryption: none": "private key",
        f'command="true" {KEY}': "Options",
        f"{KEY}\n{public_key()}": "one key",
        f"{KEY}\r{public_key()}": "one key",
        public_key(rsa.generate_private_key(65537, 1024)): "1024 bits",
        "ssh-dss AAAAB3NzaC1kc3M=": "too weak",
        "ssh-ed25519-cert-v01@openssh.com AAAA": "certificate",
        KEY[:-8]: "damaged",
        KEY.replace("ssh-ed25519", "ssh-rsa"): "damaged",
        "ssh-ed25519": "damaged",
        "ssh-ed25519 é\ud800": "damaged",
        "---- BEGIN SSH2 PUBLIC KEY ----\nAA==\n---- END SSH2 PUBLIC KEY ----": "not an SSH public key",
        "hello": "not an SSH public key",
        " ": "Paste a public key",
    }.items():
        with pytest.raises(Refused, match=reason):
            read_public_key(text)


def test_a_key_belongs_to_one_person_in_one_tenant_and_goes_with_their_last_role(world):
    acme, other = world.customer("acme"), world.customer("other")
    user = acme.member.user
    with scopes_disabled():
        set_role(world.staff, other.project, user.email, "member")
    api = world.api(acme.member)
    added = api.post("/api/v1/ssh-keys/", {"key": f"{KEY} laptop"}).json()
    assert (added["name"], added["key"]) == ("laptop", KEY)
    assert api.post("/api/v1/ssh-keys/", {"key": KEY}).status_code == 409
    assert world.api(world.staff).post("/api/v1/ssh-keys/", {"key": KEY}).status_code == 400
    for stranger in (Actor(user, other.tenant), acme.owner):
        assert world.api(stranger).get("/api/v1/ssh-keys/").json()["results"] == []
        assert world.api(stranger).delete(f"/api/v1/ssh-keys/{added['id']}/").status_code == 404

    with scopes_disabled():
        letter = Letter.objects.get(subject__contains="SSH key")
        assert (letter.recipients, added["fingerprint"] in letter.body) == ([user.email], True)
        drop_keys_of_leavers()
        assert SshKey.objects.count() == 1
        remove_member(world.staff, acme.project, user.email)
        drop_keys_of_leavers()
        assert SshKey.objects.count() == 0


def test_the_page_adds_and_removes_keys_and_never_sends_a_private_one_back(world, tmp_path):
    client, line = signed_in(world.customer("acme").member), new_key(tmp_path / "key")
    assert "No keys yet" in words(client.get("/ssh-keys/"))
    private = (tmp_path / "key").read_text()
    refused = client.post("/ssh-keys/", {"key": private})
    assert (refused.status_code, "This is a private key" in words(refused)) == (400, True)
    assert private.splitlines()[1] not in words(refused)

    shown = client.post("/ssh-keys/", {"key": line, "name": "<b>desk</b>"}, follow=True)
    assert "&lt;b&gt;desk" in body(shown)
    (key,) = shown.context["page"]
    assert "No keys yet" in words(client.post(f"/ssh-keys/{key.pk}/remove/", follow=True))
