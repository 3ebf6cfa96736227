import base64
import re

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from federation.kubernetes import client, names
from federation.kubernetes.client import Kubernetes, manifest
from federation.kubernetes.errors import Rejected, Unreachable
from federation.kubernetes.kubeconfig import Kubeconfig, read_kubeconfig, write_kubeconfig
from tests.support.kubernetes import certificate

SLUGS = st.from_regex(r"[ab]([ab-]{0,38}[ab])?", fullmatch=True)


@given(st.tuples(SLUGS, SLUGS), st.tuples(SLUGS, SLUGS))
@example(("a-b", "c"), ("a", "b-c"))
@example(("a" * 40, "b" * 40), ("a" * 40, "b" * 39 + "a"))
def test_each_project_has_a_valid_namespace_of_its_own(one, other):
    assert re.fullmatch(r"mg-[a-z0-9-]{1,59}[a-z0-9]", names.namespace(*one))
    assert (names.namespace(*one) == names.namespace(*other)) == (one == other)


def written(tmp_path, config, **changes):
    document = yaml.safe_load(write_kubeconfig("x", config, ["default"]))
    document["users"][0]["user"] = changes.get("user", document["users"][0]["user"])
    document["clusters"][0]["cluster"] |= changes.get("cluster", {})
    (path := tmp_path / "kubeconfig").write_text(yaml.safe_dump(document))
    return path


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"user": {"exec": {"command": "true"}}}, "No plugin is run"),
        ({"user": {"tokenFile": "missing"}}, "No such file"),
        ({"cluster": {"insecure-skip-tls-verify": True}}, "must be https://"),
        ({"cluster": {"server": "http://127.0.0.1"}}, "must be https://"),
        ({"cluster": {"server": 5}}, "is not a kubeconfig"),
        ({"cluster": {"certificate-authority-data": "bm90IG9uZQ=="}}, "can't be used"),
    ],
)
def test_a_kubeconfig_that_cannot_be_used_says_why(tmp_path, changes, words):
    with pytest.raises(Unreachable, match=words):
        read_kubeconfig(written(tmp_path, Kubeconfig(server="https://127.0.0.1", token="t"), **changes))


def test_a_broken_kubeconfig_is_not_quoted(tmp_path):
    (path := tmp_path / "kubeconfig").write_text("token: [hunter2")
    with pytest.raises(Unreachable) as error:
        read_kubeconfig(path)
    assert "hunter2" not in str(error.value)


def test_a_client_certificate_works_as_kubeadm_writes_it_and_lists_come_whole(
    kubernetes, tmp_path, monkeypatch
):
    public, private = (base64.b64encode(pem.encode()).decode() for pem in kubernetes.client_certificate)
    user = {"client-certificate-data": public, "client-key-data": private}
    monkeypatch.setattr(client, "PAGE", 10)
    with Kubernetes(read_kubeconfig(written(tmp_path, kubernetes.config, user=user))) as kube:
        roles = {role["metadata"]["name"] for role in kube.list("ClusterRole")}
    assert len(roles) > 30
    assert {"admin", "view"} <= roles


def test_a_server_with_another_certificate_gets_no_token(kubernetes):
    config = Kubeconfig(server=kubernetes.config.server, authority=certificate("other")[0], token="t")
    with Kubernetes(config) as kube, pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
        kube.list("Node")


def test_a_client_that_only_reads_changes_nothing(kubernetes):
    with Kubernetes(kubernetes.config, read_only=True) as kube:
        with pytest.raises(Rejected, match="only observes"):
            kube.apply(manifest("Namespace", "unwanted"))
        assert kube.get("Namespace", "unwanted") is None
