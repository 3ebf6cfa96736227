"""What adoption decides from a cluster's answers."""

from dataclasses import replace

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from federation.adoption.accounts import Account
from federation.adoption.examining import Examined, Setup
from federation.adoption.gaps import FEATURES, find_gaps
from federation.adoption.looking import only_reads
from federation.adoption.proposal import Known, propose
from federation.slurm.access import Access
from federation.slurm.records import Gpus, Node, NodeState
from federation.slurm.survey import Survey, missing_settings
from portal.sitefile.applying import apply_site

ACCESS = Access(partitions_file="/etc/slurm/moorage/partitions.conf", work_root="/work")
READY = Setup(
    host="head",
    user="moorage",
    file_is_foreign=False,
    **dict.fromkeys(set(Setup.__slots__) - {"host", "user", "file_is_foreign"}, True),
)


def gaps(config=(), version="24.11.5", nodes=(), **setup):
    found = Examined(Survey(version, True, 1001, ()), dict(config), nodes, (), replace(READY, **setup))
    return find_gaps(found, ACCESS)


def lines(*arguments, **options):
    return [line for gap in gaps(*arguments, **options) for line in gap.lines]


def test_every_setting_that_the_survey_wants_belongs_to_a_feature():
    assert {line.split("=")[0] for line in missing_settings({})} == {n for f in FEATURES.values() for n in f}


@pytest.mark.parametrize(
    ("has", "line"),
    [
        ("AccountingStorageEnforce=none", "AccountingStorageEnforce=associations,limits,qos"),
        (
            "AccountingStorageEnforce=associations,wckeys",
            "AccountingStorageEnforce=associations,wckeys,limits,qos",
        ),
        ("AccountingStorageTRES=cpu,mem,fs/disk,license/x", "AccountingStorageTRES=license/x,gres/gpu"),
        ("GresTypes=mps", "GresTypes=mps,gpu"),
        ("PreemptMode=GANG,SUSPEND", "PreemptMode=GANG,REQUEUE"),
        ("PreemptType=preempt/partition_prio", "PreemptType=preempt/qos"),
        ("SelectTypeParameters=CR_CPU,CR_LLN", "SelectTypeParameters=CR_LLN,CR_CPU_Memory"),
        ("TaskPlugin=task/affinity", "TaskPlugin=task/affinity,task/cgroup"),
        ("PrivateData=jobs,nodes", "PrivateData=jobs,nodes,accounts,usage,users"),
    ],
)
def test_a_line_keeps_what_the_site_has_in_its_setting(has, line):
    assert line in lines([has.split("=")])


def test_live_moves_are_a_wish_where_the_helper_is_not_seen():
    (gap,) = [gap for gap in gaps(live_helper=False) if gap.feature == "Live moves"]
    assert (gap.needed, gap.lines[0]) == (
        False,
        "install -D -m 755 moorage-live /usr/local/sbin/moorage-live",
    )
    assert "Live moves" not in [gap.feature for gap in gaps()]


def test_lines_suit_the_release_and_the_account():
    assert "PreemptParameters=send_user_signal" in lines()
    assert "SlurmctldParameters=preempt_send_user_signal" in lines(version="22.05.8")
    assert "sacctmgr -i modify user where name=moorage set adminlevel=Administrator" in lines(
        administrator=False
    )
    rule = "echo 'moorage ALL=(%moorage-users,!root) NOPASSWD: /usr/local/libexec/moorage-as-user'"
    assert f"{rule} >> /etc/sudoers.d/moorage" in lines(may_sudo=False)
    told = " ".join(
        gap.why
        for gap in gaps({"PrivateData": "jobs", "SlurmctldHost[0]": "ctl(10.0.0.1)"}, administrator=False)
    )
    assert "PrivateData may hide" in told
    assert "The controller, ctl, must see that same file" in told


def test_gpus_that_cannot_be_sold_or_named_are_pointed_out():
    def node(name, model, *partitions):
        return Node(name, NodeState.UP, 8, 1000, (Gpus(4, model),), 0, (), partitions, "")

    told = " ".join(
        g.why for g in gaps(nodes=(node("n1", ""), node("n2", "zeta", "gpu"), node("n3", "h100")))
    )
    for words in ("n2 can be used but not reserved", "The GPUs of n1 have no type", "recognise zeta."):
        assert words in told


@pytest.mark.parametrize(
    "command",
    [
        "sacctmgr --immediate add account show",
        "scontrol update NodeName=show State=DRAIN",
        "scontrol",
        "scancel 1",
        "sbatch --help job.sh",
        "sh -c true",
        "python3 -I -S -c pass",
        "sudo --non-interactive --user=ada -- /usr/local/libexec/moorage-as-user",
    ],
)
def test_nothing_that_could_write_passes_for_reading(command):
    assert not only_reads(tuple(command.split()), '{"action": "submit"}', ACCESS)


def test_root_may_be_asked_only_to_plan_accounts():
    access = replace(ACCESS, provision_rules="/etc/rules.json")
    argv = ("sudo", "--non-interactive", "--", access.wrapper, "provide", access.provision_rules)
    asked = [("accounts", "plan"), ("accounts", "apply"), ("folders", "make")]
    assert [only_reads(argv, f'{{"action": "{a}", "verb": "{v}"}}', access) for a, v in asked] == [
        True,
        False,
        False,
    ]


def test_a_tree_of_accounts_becomes_one_tenant_with_flat_projects():
    accounts = [
        Account(name="sci", users=("ada",), gpus=16, other_limits={"MaxJobs": "5"}),
        Account(name="bio", parent="sci", coordinators=("bo",), gpus=2),
        Account(name="lab_1", parent="bio", users=("ada", "bo"), gpus=0),
        Account(name="lab.1", parent="bio"),
    ]
    text = propose("hq", accounts, {"ada": "", "bo": ""}, Known(), "x.example").text
    (tenant,) = yaml.safe_load(text)["tenants"]
    assert (tenant["slug"], tenant["quotas"]) == ("sci", [{"gpus": 16, "cluster": "hq"}])
    assert [(p["slug"], p["slurm_accounts"]["hq"], p.get("members")) for p in tenant["projects"]] == [
        ("main", ["sci"], {"ada@x.example": "member"}),
        ("lab-1", ["lab.1"], None),
        ("lab-1-2", ["lab_1"], {"ada@x.example": "member", "bo@x.example": "admin"}),
    ]
    assert "# Not carried over: MaxJobs=5" in text
    assert "# Not carried over: the limits of bio" in text

    known = Known(
        tenants={"science"}, projects={"science": ["lab-1"]}, assigned={"sci": "science", "lab_1": "science"}
    )
    (tenant,) = yaml.safe_load(propose("hq", accounts, {}, known).text)["tenants"]
    assert (set(tenant), tenant["slug"]) == ({"slug", "projects"}, "science")
    assert [project["slug"] for project in tenant["projects"]] == ["lab-1-2"]


def test_nobody_is_given_an_address_that_is_not_theirs_or_another_unix_name():
    gecos = {
        "ada": "",
        "bo": "Bo <Bo@x.example>",
        "cy": "bo@x.example",
        "di": "di@x.example",
        "Ed": "",
        "fay": "",
    }
    known = Known(unix_names={"first@x.example": "ada", "di@x.example": "diana"})
    proposal = propose("hq", [Account(name="a", users=(*gecos, "gone"))], gecos, known)
    site = yaml.safe_load(proposal.text)
    assert site["people"] == [{"email": "bo@x.example", "unix_name": "bo", "name": "Bo"}]
    assert list(site["tenants"][0]["projects"][0]["members"]) == ["first@x.example", "bo@x.example"]
    assert set(proposal.left_out) == {"cy", "di", "Ed", "fay", "gone"}


WORDS = st.text(max_size=60) | st.sampled_from(["no", "null", "~", "007", "a" * 200, "#x", "a: b", "x\n- y"])
NAMES = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=60) | st.sampled_from(
    ["no", "null", "0x1", "main", "_", "acme"]
)


@settings(max_examples=15, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.dictionaries(NAMES.filter(lambda n: n != "root" and n[:3] != "mg_"), WORDS, min_size=1, max_size=4),
    st.dictionaries(st.sampled_from(["ada", "b.", "-", "no", "É"]), WORDS),
)
def test_whatever_a_site_calls_things_the_proposal_applies(world, unscoped, described, gecos):
    names = list(described)
    accounts = [
        Account(
            name=name,
            parent=names[n - 1] if n % 3 else "root",
            description=described[name],
            users=tuple(gecos),
            gpus=n,
        )
        for n, name in enumerate(names)
    ]
    proposal = propose("hq", accounts, gecos, Known(), "x.example")
    changes = apply_site(world.staff, proposal.text.encode(), dry_run=True).changes
    assert sum(change.startswith("Give the history of") for change in changes) == proposal.projects > 0
