"""What the roles would do on each distribution, with each option. None of it runs on a host."""

import configparser
import json
import os
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from federation.provisioning import keys, running
from federation.provisioning.ansible.filter_plugins.moorage import keep_nodes
from federation.provisioning.choices import Choices, Repository
from federation.provisioning.inventory import Cloud, Host, Inventory, Mount, Role
from moorage_live.packing import packed_keeper
from tests.support.playbook import record

pytestmark = pytest.mark.xdist_group("playbook")

ODD_PATH = "/data/{{ 6 * 7 }} o'clock $(id)"
EVERYTHING = frozenset(Role)
MACHINE = {"cpus": 4, "memory_mb": 4096, "gpus": 2, "gpu_model": "h100"}
SITE = Choices(
    slurm_packages="schedmd",
    repositories=(
        Repository(name="site", url="https://packages.example/all", key="KEY"),
        Repository(name="epel", url="https://packages.example/epel/8", key="KEY", only="rhel8"),
        Repository(
            name="rocm",
            url="https://packages.example/rocm",
            key="KEY",
            suite="noble",
            components="main",
            only="ubuntu24",
        ),
    ),
    uids=(70000, 79999),
    subnet_manager=True,
)
SYSTEMS = {
    "rhel8": {
        "id": "rhel",
        "version": "8.10",
        "firewalld": "yes",
        "release": "24.11.5",
        "gpus": "GPU 0|GPU 1|NVSwitch 0",
    },
    "ubuntu22": {"id": "ubuntu", "version": "22.04", "ufw": "yes", "release": "23.11.4"},
    "ubuntu24": {"id": "ubuntu", "version": "24.04", "cloud_init": "yes", "cluster": "large"},
    "rocky9": {"id": "rocky", "version": "9.5", "nvidia": "yes"},
    "debian13": {"id": "debian", "version": "13", "release": "24.11.5", "computed": "yes"},
    "debian12": {"id": "debian", "version": "12", "container": "yes"},
}
REFUSED = {
    "old": ({"id": "ubuntu", "version": "20.04"}, "It runs ubuntu 20.04"),
    "other": ({"id": "arch", "version": "0"}, "It runs arch"),
    "jammy": ({"id": "ubuntu", "version": "22.04"}, "older than 22.05"),
    "epel8": ({"id": "rocky", "version": "8.10"}, "older than 22.05"),
    "taken": ({"id": "debian", "version": "12", "cluster": "pier"}, "belongs to the cluster pier"),
    "foreign": ({"id": "debian", "version": "12", "slurm": "yes"}, "moorage cluster adopt"),
    "boxed": ({"id": "debian", "version": "12", "container": "yes"}, "It is a container"),
}


def host(name, number, **values):
    return Host(name=name, address=f"192.0.2.{number}", **MACHINE | values)


LARGE = Inventory(
    cluster="large",
    hosts=(
        host("rhel8", 101, roles=EVERYTHING, gpu_vendor="nvidia", fabric_address="198.51.100.1/24"),
        host("ubuntu22", 102, gpu_vendor="nvidia", cloud=True),
        host("ubuntu24", 103, gpu_vendor="amd", ssh_port=2200),
    ),
    mounts=(
        Mount(kind="lustre", source="mgs@o2ib:/scratch", path="/scratch", options="flock"),
        Mount(kind="cephfs", source="mon:/", path=ODD_PATH, options="name=quay"),
    ),
    fabric="infiniband",
    fabric_interface="ib0",
    time_servers=("time.example",),
    users=(("alice", 2001),),
    containers=True,
    live=True,
    kubernetes=True,
    cloud=Cloud(start=("start", "{name}"), stop=("stop", "{name}")),
)
SMALL = Inventory(
    cluster="small",
    hosts=(
        host("debian13", 111, roles=frozenset({Role.CONTROLLER, Role.STORAGE}), gpus=0),
        host("rocky9", 112, gpu_vendor="nvidia"),
        host("debian12", 113, gpu_vendor="placeholder"),
    ),
    fabric="roce",
    fabric_interface="eth1",
    cgroups=False,
)
WRONG = Inventory(cluster="wrong", hosts=tuple(host(name, 120, roles=EVERYTHING) for name in REFUSED))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("playbook")


@pytest.fixture(scope="module")
def hosts(folder):
    (folder / "ceph").mkdir()
    (folder / "live").mkdir()
    for name in ("cuda-checkpoint", "cuda_plugin.so", "amdgpu_plugin.so"):
        (folder / "live" / name).touch()
    refused = {name: system for name, (system, _) in REFUSED.items()}
    small = Choices(fabric_mtu=9000, packages={"dcgm": ["dcgm-of-ours"], "extra": ["htop"]})
    return record(folder, [(LARGE, SITE, SYSTEMS), (SMALL, small, SYSTEMS), (WRONG, Choices(), refused)])


def test_ansible_lint_finds_nothing(tmp_path):
    project = shutil.copytree(running.PROJECT, tmp_path / "project")  # it leaves a cache beside what it reads
    environment = {key: running.environment(tmp_path)[key] for key in ("PATH", "LC_ALL")} | {
        "HOME": str(tmp_path)
    }
    command = ["ansible-lint", "--project-dir", project, "--format", "pep8", "site.yml"]
    done = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", SYSTEMS)
def test_every_step_renders_and_every_script_parses(hosts, name):
    assert hosts[name].objection == ""
    assert hosts[name].services[-1] == ("slurmctld" if name == "debian13" else "slurmd")
    assert subprocess.run(["sh", "-n"], input="\n".join(hosts[name].scripts), text=True).returncode == 0
    for copy in hosts[name].of("copy"):
        assert "content" in copy or copy["src"].endswith("guard.json") or Path(copy["src"]).exists()


@pytest.mark.parametrize("name", REFUSED)
def test_a_host_that_cannot_join_is_told_why_and_left_alone(hosts, name):
    assert REFUSED[name][1] in hosts[name].objection
    assert [module for module, _ in hosts[name].calls] == ["raw"]


def test_rhel_8_gets_a_newer_python_and_epel_from_the_site(hosts):
    assert "dnf -qy install python3.11" in hosts["rhel8"].of("raw")[1]["cmd"]
    assert "python3" in hosts["rhel8"].packages
    repositories = configparser.ConfigParser()
    repositories.read_string(hosts["rhel8"].files["/etc/yum.repos.d/moorage.repo"])
    assert repositories.sections() == ["moorage-site", "moorage-epel"]
    assert repositories["moorage-epel"]["gpgcheck"] == "1"
    assert ["epel-release" in hosts[name].packages for name in ("rhel8", "rocky9")] == [False, True]


def test_apt_gets_only_the_repositories_of_its_release(hosts):
    jammy, noble = (
        hosts[n].files["/etc/apt/sources.list.d/moorage.sources"] for n in ("ubuntu22", "ubuntu24")
    )
    assert jammy.count("URIs") == 1
    assert "/rocm\nSuites: noble\nComponents: main\nSigned-By: /etc/moorage/rocm.asc\n" in noble


@pytest.mark.parametrize(
    ("name", "wanted", "unwanted"),
    [
        (
            "rhel8",
            "slurm-slurmdbd mariadb-server nvidia-open kernel-devel-6.1.0 opensm lustre-client nfs-utils",
            "slurm-nss_slurm",
        ),
        (
            "ubuntu22",
            "slurm-smd-slurmd nvidia-open datacenter-gpu-manager-4-cuda12 libnvidia-container-tools",
            "opensm slurmd",
        ),
        (
            "ubuntu24",
            "amdgpu-dkms linux-headers-6.1.0 ceph-common enroot nvslurm-plugin-pyxis",
            "nvidia-open mariadb-server",
        ),
        ("rocky9", "slurm-slurmd slurm-nss_slurm dcgm-of-ours htop librdmacm chrony", "nvidia-open enroot"),
        ("debian13", "slurmctld slurmdbd nfs-kernel-server", "slurmd"),
        ("debian12", "slurmd munge", "chrony nfs-common"),
    ],
)
def test_a_host_gets_the_packages_of_its_system_and_roles(hosts, name, wanted, unwanted):
    assert set(wanted.split()) <= hosts[name].packages
    assert not set(unwanted.split()) & hosts[name].packages


def test_daemons_start_after_those_that_they_need(hosts):
    assert " ".join(hosts["rhel8"].services) == (
        "firewalld chronyd moorage-fabric opensm nvidia-persistenced nvidia-fabricmanager nvidia-dcgm "
        "nfs-server munge mariadb slurmdbd slurmctld slurmd"
    )


def test_a_host_that_no_longer_computes_loses_its_slurmd(hosts):
    assert hosts["debian13"].of("service")[0] == {"name": "slurmd", "state": "stopped", "enabled": False}


def test_a_container_leaves_the_clock_the_kernel_and_the_mounts_alone(hosts):
    assert hosts["debian12"].services == ["munge", "slurmd"]
    assert "/etc/fstab" not in hosts["debian12"].files
    assert not [s for s in hosts["debian12"].scripts if "modprobe" in s or 'mount "$1"' in s]


def test_time_names_and_the_firewall_follow_the_inventory(hosts):
    assert "\nserver time.example iburst\n" in hosts["rhel8"].files["/etc/chrony.conf"]
    assert "\nserver time.example iburst\n" in hosts["ubuntu24"].files["/etc/chrony/chrony.conf"]
    assert "/etc/chrony.conf" not in hosts["rocky9"].files
    assert hosts["rocky9"].files["/etc/hosts"].splitlines()[0] == "192.0.2.111 debian13"
    assert hosts["rocky9"].of("hostname") == [{"name": "rocky9"}]
    zone = ElementTree.fromstring(hosts["rhel8"].files["/etc/firewalld/zones/moorage.xml"].encode())
    allowed = {source.get("address") for source in zone.iter("source")}
    assert allowed == {"198.51.100.1", *(h.address for h in LARGE.hosts)}
    assert any(
        "wanted='192.0.2.101 198.51.100.1 192.0.2.102 192.0.2.103'" in s for s in hosts["ubuntu22"].scripts
    )


def test_cloud_init_is_kept_from_undoing_the_names(hosts):
    path = "/etc/cloud/cloud.cfg.d/99-moorage.cfg"
    assert hosts["ubuntu24"].files[path].splitlines() == [
        "preserve_hostname: true",
        "manage_etc_hosts: false",
    ]
    assert path not in hosts["rocky9"].files


def test_a_host_is_marked_again_when_one_leaves_since_it_may_have_been_renamed(hosts):
    assert "rm /etc/moorage/cluster" in hosts["former"].scripts[0]
    assert hosts["ubuntu24"].files["/etc/moorage/cluster"] == "large\n"


def test_slurmd_has_the_bus_that_its_cgroups_need(hosts):
    assert ("dbus" in hosts["ubuntu24"].packages, hosts["ubuntu24"].services[-2]) == (True, "dbus")
    assert "dbus" not in hosts["debian12"].packages


def test_each_fabric_gets_its_modules_and_address(hosts):
    infiniband, roce = (
        hosts[n].files["/etc/systemd/system/moorage-fabric.service"] for n in ("rhel8", "rocky9")
    )
    assert "ib_ipoib\n" in infiniband
    assert "\nExecStart=ip address replace 198.51.100.1/24 dev ib0\n" in infiniband
    assert "ib_ipoib" not in roce
    assert "\nExecStart=ip link set dev eth1 mtu 9000\n" in roce


def test_findmnt_reads_the_mounts_as_they_were_written(hosts, tmp_path):
    (tmp_path / "fstab").write_text(hosts["ubuntu24"].files["/etc/fstab"] + "\n")
    read = subprocess.check_output(["findmnt", "--json", "--fstab", "--tab-file", tmp_path / "fstab"])
    assert [tuple(row.values()) for row in json.loads(read)["filesystems"]] == [
        (ODD_PATH, "mon:/", "ceph", "name=quay,_netdev,nofail,x-systemd.before=slurmd.service"),
        ("/scratch", "mgs@o2ib:/scratch", "lustre", "flock,_netdev,nofail,x-systemd.before=slurmd.service"),
        ("/shared", "rhel8:/shared", "nfs", "_netdev,nofail,x-systemd.before=slurmd.service"),
    ]
    assert any(argv[-1] == ODD_PATH for argv in hosts["ubuntu24"].commands)
    assert "/etc/ceph/" in hosts["ubuntu24"].files


def test_the_shared_folder_is_exported_only_to_the_cluster(hosts):
    assert hosts["debian13"].files["/etc/exports.d/moorage.exports"].splitlines()[1:] == [
        f"/shared 192.0.2.{number}(rw,sync,no_subtree_check,root_squash)" for number in (112, 113)
    ]


def test_slurm_is_configured_for_the_release_that_is_installed(hosts):
    assert "ConstrainDevices=yes" in hosts["rhel8"].files["/etc/slurm/cgroup.conf"]
    assert "CgroupPlugin=disabled" in hosts["debian13"].files["/etc/slurm/cgroup.conf"]
    assert "CgroupPlugin=disabled" not in hosts["debian12"].files["/etc/slurm/cgroup.conf"]
    newer = ["PreemptParameters" in hosts[n].files["/etc/slurm/slurm.conf"] for n in ("ubuntu22", "ubuntu24")]
    assert newer == [True, False]


def test_containers_cloud_hosts_and_lending_get_their_files(hosts):
    assert "pyxis.conf" in hosts["rhel8"].files["/etc/slurm/plugstack.conf"]
    assert "pyxis.conf" not in hosts["rocky9"].files["/etc/slurm/plugstack.conf"]
    assert ["apparmor" in hosts[name].services for name in ("ubuntu22", "ubuntu24")] == [False, True]
    assert {"/etc/enroot/enroot.conf", "/usr/local/libexec/moorage-guard"} < set(hosts["ubuntu22"].files)
    assert {"/usr/local/libexec/moorage-resume", "/usr/local/libexec/moorage-suspend"} < set(
        hosts["rhel8"].files
    )
    assert json.loads(hosts["rhel8"].files["/etc/slurm/cloud.json"])["start"] == ["start", "{name}"]


def test_live_moves_get_a_helper_a_rule_and_a_key_that_only_root_reads(hosts, folder):
    assert ["criu" in hosts[name].packages for name in ("rhel8", "ubuntu22", "rocky9")] == [True, True, False]
    copies = {copy["dest"]: copy for copy in hosts["ubuntu22"].of("copy")}
    key, helper = copies["/etc/moorage/live.key"], copies["/usr/local/sbin/moorage-live"]
    assert (key["owner"], key["mode"], key["src"]) == ("root", "0600", str(folder.parent / "live.key"))
    assert (helper["owner"], helper["mode"], Path(helper["src"]).read_bytes()) == (
        "root",
        "0755",
        packed_keeper(),
    )
    rule = copies["/etc/sudoers.d/moorage-live"]["content"]
    visudo = shutil.which("visudo", path=f"{os.defpath}:/usr/sbin")
    assert subprocess.run([visudo, "-cf", "-"], input=rule, text=True, capture_output=True).returncode == 0
    assert not [path for path in hosts["rocky9"].files if "live" in path]


def test_a_node_gets_the_sites_parts_for_moving_its_own_vendors_gpus(hosts, folder):
    def parts(name):
        sources = ((Path(copy.get("src", "")), copy["dest"]) for copy in hosts[name].of("copy"))
        return [place + source.name for source, place in sources if source.parent == folder / "live"]

    assert parts("ubuntu22") == ["/usr/local/bin/cuda-checkpoint", "/usr/lib/criu/cuda_plugin.so"]
    assert parts("ubuntu24") == ["/usr/lib/criu/amdgpu_plugin.so"]
    assert parts("rocky9") == []


def test_clusters_share_one_key_for_live_moves_which_no_run_replaces(tmp_path):
    keys.make_live_key(tmp_path / "east")
    first = (tmp_path / "live.key").read_bytes()
    keys.make_live_key(tmp_path / "west")
    (kept,) = tmp_path.iterdir()
    assert (kept.read_bytes(), len(first), kept.stat().st_mode & 0o777) == (first, 64, 0o600)


def test_moorage_gets_a_sudo_rule_that_sudo_accepts_and_a_key_to_the_controller_alone(hosts, folder):
    rule = hosts["rhel8"].files["/etc/sudoers.d/moorage"]
    visudo = shutil.which("visudo", path=f"{os.defpath}:/usr/sbin")
    assert subprocess.run([visudo, "-cf", "-"], input=rule, text=True, capture_output=True).returncode == 0
    assert [" provide " in hosts[n].files["/etc/sudoers.d/moorage"] for n in ("rhel8", "debian13")] == [
        True,
        False,
    ]
    assert json.loads(hosts["rhel8"].files["/etc/moorage/rules.json"])["uids"] == [70000, 79999]
    key = keys.public_key(folder / keys.SSH_KEY)
    assert [name for name in SYSTEMS if key in repr(hosts[name].files)] == ["rhel8", "debian13"]
    assert "[ubuntu24]:2200 ssh-" in hosts["rhel8"].files["/var/lib/moorage-login/.ssh/known_hosts"]


def test_the_database_password_is_on_no_command_line_and_in_one_private_file(hosts, folder):
    password = (folder / keys.PASSWORD).read_text()
    assert password not in repr([each.commands for each in hosts.values()])
    holders = [(a["dest"], a["mode"]) for a in hosts["rhel8"].of("copy") if password in a.get("content", "")]
    assert holders == [("/etc/slurm/slurmdbd.conf", "0600")]
    assert password not in repr(hosts["ubuntu22"].calls) + (folder / "hosts.yaml").read_text()


def test_removed_nodes_leave_the_partitions():
    text = "PartitionName=a Nodes=n[1-3] MaxNodes=2\nPartitionName=b Nodes=n2\nPartitionName=c Nodes=n3,n1\n"
    kept = 'PartitionName=a Nodes=n[1,3] MaxNodes=2\nPartitionName=b Nodes=""\nPartitionName=c Nodes=n3,n1\n'
    assert keep_nodes(text, ["n1", "n3"]) == kept == keep_nodes(kept, ["n1", "n3"])


def test_a_name_that_is_the_loopback_here_is_given_to_no_other_host(tmp_path):
    inventory = Inventory(cluster="quay", hosts=(Host(name="localhost", roles=EVERYTHING), host("n2", 2)))
    with pytest.raises(running.DeployError, match="at which no other host can reach it"):
        running.run(
            inventory, folder=tmp_path, ssh_key=None, serving_user="serving", plan=True, on_event=print
        )
