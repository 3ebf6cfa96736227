"""What sacctmgr and scontrol print. The headers are those of Slurm 22.05.8 unless a test varies them."""

import pytest

from federation.slurm.read.config import read_partitions, read_version
from federation.slurm.read.policy import read_associations, read_qos, read_user_accounts
from federation.slurm.records import Association, Partition, Qos, UserAccount

PARTITION = (
    "PartitionName=p AllowQos=lo,hi Default=YES QoS=N/A DefaultTime=01:00:00 MaxTime=2-00:00:00 MinNodes=0"
    " Nodes=n[1-2] State=DRAIN TotalNodes=2 DefMemPerCPU=100 TRES=cpu=32,mem=32000M"
)


def test_a_qos_is_read_whole():
    text = (
        "Name|Priority|Preempt|PreemptMode|GraceTime|PreemptExemptTime|MaxWall|Flags|UsageFactor|LimitFactor\n"
        "hi|10|lo,mid|requeue|00:00:20|00:01:00|1-00:00:00|DenyOnLimit,NoDecay|1.000000|\n"
    )
    assert read_qos(text) == [
        Qos(
            name="hi",
            priority=10,
            preempts=frozenset({"lo", "mid"}),
            preempt_mode="requeue",
            grace_seconds=20,
            exempt_seconds=60,
            max_minutes=1440,
            flags=frozenset({"DenyOnLimit", "NoDecay"}),
        )
    ]


def test_limits_are_keyed_by_names_that_can_be_set():
    [qos] = read_qos(
        "Name|Priority|UsageFactor|LimitFactor|GrpJobs|GrpWall|MaxSubmitPU|MaxSubmitPA|MinTRES\n"
        "t|0|0.000000|1.500000|0||19|20|cpu=2\n"
    )
    assert qos.limits == {
        "UsageFactor": "0.000000",
        "LimitFactor": "1.500000",
        "GrpJobs": "0",
        "MaxSubmitJobsPU": "19",
        "MaxSubmitJobsPA": "20",
        "MinTRES": "cpu=2",
    }


@pytest.mark.parametrize("headers", ["ParentName|Def QOS", "Par Name|DefaultQOS"])
def test_associations_are_read_under_either_header(headers):
    text = (
        f"Account|User|Partition|{headers}|QOS|GrpJobs|MaxWall\na|||root|lo|hi,lo|0|\na|ada|p|||||00:14:00\n"
    )
    assert read_associations(text) == [
        Association(
            account="a", parent="root", default_qos="lo", qos=frozenset({"hi", "lo"}), limits={"GrpJobs": "0"}
        ),
        Association(account="a", user="ada", partition="p", limits={"MaxWall": "00:14:00"}),
    ]


def test_a_user_is_listed_once_for_each_account():
    text = "User|Account|Def Acct\nada|a|b\nada|a|b\nada|b|b\nelsewhere||\n"
    assert read_user_accounts(text) == [UserAccount("ada", "a", "b"), UserAccount("ada", "b", "b")]


def test_a_partition_is_read_whole():
    assert read_partitions(f"{PARTITION} TRESBillingWeights=CPU=0.125,Mem=0.016G,GRES/gpu=1\n") == [
        Partition(
            name="p",
            nodes=frozenset({"n1", "n2"}),
            up=False,
            default=True,
            allowed_qos=frozenset({"lo", "hi"}),
            default_minutes=60,
            max_minutes=2880,
            default_memory_per_cpu_mb=100,
            billing_weights={"cpu": 0.125, "mem": 0.016, "gres/gpu": 1},
        )
    ]


@pytest.mark.parametrize(("printed", "weight"), [("0.5", 512), ("0.5M", 512), ("0.5G", 0.5), ("512T", 0.5)])
def test_a_memory_weight_is_for_a_gib(printed, weight):
    [partition] = read_partitions(f"{PARTITION} TRESBillingWeights=Mem={printed}")
    assert partition.billing_weights == {"mem": weight}


def test_a_cluster_may_have_no_partitions():
    assert read_partitions("No partitions in the system\n") == []


@pytest.mark.parametrize(
    ("text", "version"),
    [("slurm-wlm 22.05.8\n", (22, 5)), ("slurm 24.11.5\n", (24, 11)), ("slurm 25.11.0-0rc1", (25, 11))],
)
def test_the_release_is_read(text, version):
    assert read_version(text) == version
