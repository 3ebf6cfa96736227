import json
from dataclasses import replace

from federation.actions.clusters import join_cluster
from federation.actions.discovery import record_nodes, record_survey
from federation.credentials import connect
from federation.slurm.read.topology import read_topology
from tests.support import stack


def test_leaves_and_blocks_are_read_and_anything_else_is_left_out():
    text = (
        "SwitchName=s0 Level=0 LinkSpeed=1 Nodes=gpu[01-02]\n"
        "SwitchName=empty Level=0 LinkSpeed=1 Nodes=(null)\n"
        "SwitchName=cut Level=0 LinkSpeed=1 Nodes=gpu[03-\n"
        "SwitchName=top Level=1 LinkSpeed=1 Nodes=gpu[01-04] Switches=s0,cut\n"
        "BlockName=b1 BlockIndex=0 Nodes=rack[1-18] BlockSize=18\n"
        "AggregatedBlock=b1,b2 BlockIndex=2 Nodes=rack[1-36] BlockSize=36\n"
    )
    assert read_topology(text) == {"s0": "gpu[01-02]", "b1": "rack[1-18]"}
    assert read_topology("No topology information available\n") == {}


def test_nodes_get_their_leaf_switch_from_real_slurm(world, unscoped, settings, tmp_path):
    settings.SECRETS_DIR = str(tmp_path)
    cluster = join_cluster(world.staff, "racks")

    def switches():
        return dict(cluster.nodes.values_list("name", "switch"))

    with stack.slurm_cluster("racks", [(f"n{number}", "h100", 1) for number in (1, 2, 3)]) as daemons:
        (tmp_path / "racks.json").write_text(json.dumps(daemons.access))
        slurm = connect(cluster)
        flat = slurm.survey()

        daemons.stop()
        nodes = zip(daemons.conf.nodes, ("left", "left", "right"), strict=True)
        daemons.conf = replace(daemons.conf, nodes=tuple(replace(n, switch=s) for n, s in nodes))
        daemons.start()
        record_survey(cluster, slurm.survey())
        record_nodes(cluster, slurm.nodes())
    assert switches() == {"n1": "left", "n2": "left", "n3": "right"}

    record_survey(cluster, flat)
    assert switches() == {"n1": "", "n2": "", "n3": ""}
