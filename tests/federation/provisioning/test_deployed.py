"""Which inventory may follow which."""

import pytest

from federation.provisioning import deployed
from federation.provisioning.choices import DeployError
from federation.provisioning.reading import read_inventory

FIRST = "cluster: x\nhosts:\n- {name: n1, cpus: 1, memory_mb: 1000}\n"


def inventory(more=""):
    return read_inventory((FIRST + more).encode(), "x.yaml")


@pytest.mark.parametrize(
    "more", ["- {name: nas, roles: storage}", "mounts: [{kind: nfs, source: 'nas:/x', path: /shared}]"]
)
def test_the_files_of_a_cluster_of_one_host_are_not_mounted_over(more):
    with pytest.raises(DeployError, match="n1 holds the shared files"):
        deployed.check_succession(deployed.hosts_of(inventory()), inventory(more))


def test_a_cluster_grows_from_one_host_and_shrinks_to_it():
    one, two = inventory(), inventory("- {name: n2, cpus: 1, memory_mb: 1000}")
    for before, after in (one, two), (two, one):
        deployed.check_succession(deployed.hosts_of(before), after)
        assert deployed.hosts_of(before)[0] == deployed.hosts_of(after)[0]
