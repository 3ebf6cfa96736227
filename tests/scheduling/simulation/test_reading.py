from pathlib import Path

import pytest

from portal.fleetfile import read_fleet
from scheduling.placement.snapshot import Place
from scheduling.simulation.fleet import Contract, Node
from scheduling.simulation.inventory import read_inventory
from scheduling.simulation.read import read_trace
from scheduling.simulation.trace import Malformed
from tenants.errors import Refused
from tenants.tiers import Tier

DATA = Path(__file__).resolve().parents[4] / "shared/data"
needs_recordings = pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data is absent")
HEAD = "submit_time,duration,gpus\n"
SACCT = """\
JobID|User|Account|QOS|Submit|Start|Elapsed|Timelimit|AllocTRES|JobName
7|u|lab|mg_hq_reclaimable|2026-03-01T10:00:00|2026-03-01T10:05:00|01:00:00|1-00:00:00|gres/gpu:a100=2|a "b
7.batch||lab||2026-03-01T10:05:00|2026-03-01T10:05:00|01:00:00||gres/gpu=2|batch
8|v|lab|normal|2026-03-01T10:01:00|None|00:00:00|UNLIMITED||c
9_1|v|lab|normal|2026-03-01T10:02:00|2026-03-01T10:02:00|00:00:30|UNLIMITED|cpu=4,gres/gpu=1|d
10|v|lab|normal|2026-03-01T10:03:00|2026-03-01T10:03:00|00:00:30|10:00|cpu=4|e
"""


def facts(data):
    return [(job.submitted, job.seconds, job.gpus) for job in read_trace(data).jobs]


@pytest.mark.parametrize(
    "text",
    [
        HEAD + "100,90,1\n160,1800,8\n",
        "job_id,num_gpu,submit_time,duration\r\n1,8,60,1800\r\n2,0,5,5\r\n3,1.0,0,90",
        "\ufeffJobs of March\n\nSubmit Time; Run time (min); Num GPUs\n0; 1,5; 1\n;;\n60; 30; 8\n",
        "arrival\telapsed\tgpu_num\n2026-03-01 10:00:00\t00:01:30\t1\n2026-03-01T11:01:00+01:00\t30:00\t8\n",
        "submit,start,end,gpus\n0,10,100,1\n# a note\n60,100,1900,8\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_spellings_of_one_trace_give_the_same_jobs(text, encoding):
    assert facts(text.lstrip("\ufeff" * (encoding != "utf-8")).encode(encoding)) == [
        (0, 90, 1),
        (60, 1800, 8),
    ]


@pytest.mark.parametrize("text", [SACCT, SACCT.replace("\n", "|\n")], ids=["parsable2", "parsable"])
def test_sacct_gives_its_jobs_without_their_steps(text):
    trace = read_trace(text.encode())
    assert [(j.id, j.submitted, j.seconds, j.gpus, j.gpu_model, j.limit, j.tier) for j in trace.jobs] == [
        ("7", 0, 3600, 2, "a100", 86400, Tier.RECLAIMABLE),
        ("9_1", 120, 30, 1, "", 0, None),
    ]
    assert trace.skipped == {"never ran": 1, "used no GPU": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Line 1: the file is empty"),
        ("0,10,1\n", "Line 1: no header names"),
        ("submit_time,gpus\n0,1\n", "Line 1: no column gives the run time"),
        ("submit_time,gpus,duration,gpus\n", "Line 1: two columns are named gpus"),
        (HEAD, "There is no job"),
        (HEAD + "0,10,1\n\n5,10,two\n", "Line 4: gpus is 'two', but must be a whole number"),
        (HEAD + "0,10,0.5\n", "Line 2: gpus is '0.5'"),
        (HEAD + "0,-10,1\n", "Line 2: duration is '-10'"),
        (HEAD + "0,,1\n", "Line 2: duration is empty"),
        (HEAD + "0,inf,1\n", "Line 2: duration is 'inf'"),
        (HEAD + '0,"1,234",1\n', "Line 2: duration is '1,234', but must be written without a comma"),
        (HEAD + "01/02/2026,10,1\n", "Line 2: submit_time is '01/02/2026', but must be seconds, or a time"),
        (HEAD + "0,10,1\n2026-01-02,10,1\n", "Line 3: submit_time is '2026-01-02', but line 2"),
        ("submit;duration;gpus\n0;7.200;1", "Line 2: duration is '7.200', .* write 7200 or 7.2000"),
        (HEAD + "0,10\n", "Line 2: the row has 2 fields, and the header has 3"),
        (HEAD + "0,1,5,1\n", "Line 2: the row has 4 fields"),
        ('submit_time,duration,gpus,user\n0,1,1,"u\n1,1,1,v\n', "Line 2: .* quote"),
        ("submit,start,end,gpus\n0,9,3,1\n", "Line 2: the job ends before it starts"),
        (SACCT.replace("gpu=1", "gpu=x"), "Line 5: AllocTRES is 'cpu=4,gres/gpu=x'"),
        (SACCT.replace("8|v|", "8|"), "Line 4: the row has"),
        ('{"jobs": 3}', "not the output of `sacct --json`"),
    ],
)
def test_a_malformed_trace_gets_the_line_and_the_cause(text, message):
    with pytest.raises(Malformed, match=message):
        read_trace(text.encode())


@needs_recordings
def test_the_philly_traces_are_read_whole():
    chronus = read_trace((DATA / "traces/philly-chronus/trace_job_Philly_MIX1.csv").read_bytes())
    assert (len(chronus.jobs), chronus.skipped) == (30_756, {"used no GPU": 184})
    assert sum(job.gpus * job.seconds for job in chronus.jobs) == 22_279_688
    assert facts((DATA / "traces/philly-elasticflow/philly_103959.csv").read_bytes())[1] == (
        219316,
        1792395,
        4,
    )


@needs_recordings
def test_recordings_of_sacct_are_read():
    broken_lines = facts((DATA / "slurm/gcm/sample-sacct-multiple-multiline.txt").read_bytes())
    assert (0, 79396, 1024) in broken_lines
    assert 256 in {gpus for _, _, gpus in broken_lines}
    columns = (DATA / "slurm/sonar/SOURCE.md").read_text().split()[-1].split("|")
    jobs = read_trace((DATA / "slurm/sonar/sacct_output.txt").read_bytes(), columns).jobs
    assert ("1879824", 1192379, "a100", 20160 * 60) in [(j.id, j.seconds, j.gpu_model, j.limit) for j in jobs]
    with pytest.raises(Malformed, match="1 had only steps"):
        read_trace((DATA / "slurm/gcm/sample-sacct-running-output.txt").read_bytes())
    with pytest.raises(Malformed, match="Export with `sacct"):
        read_trace((DATA / "slurm/gcm/sample-sacct-output-midnight-edge-case.txt").read_bytes())


@pytest.mark.parametrize(
    "text",
    [
        "clusters: [{name: a, gpus: 16}]",
        "clusters: {a: 16}",
        "clusters: {a: {nodes: 2}}",
        "clusters: {a: {nodes: 2, gpus: 16}}",
        "gpus_per_node: 4\nclusters: {a: {nodes: [{count: 2, gpus: 8}]}}",
    ],
)
def test_spellings_of_one_fleet_give_the_same_nodes(text):
    assert read_fleet(text.encode()).clusters == {"a": [Node(8), Node(8)]}


def test_a_fleet_file_gives_models_homes_contracts_and_weights():
    fleet = read_fleet(b"""
        clusters:
          - {name: a, gpus: {H100: 8, a100: 6}, gpus_per_node: 4, users: [u]}
          - {name: b, nodes: 1, model: h100}
        users: {v: b}
        tenants:
          - {name: lab, users: [u, w], home: b, burst: 0, priority: 70, quota: 9,
             reserved: {h100: 4, a100: {a: 2}}}
        weights: {price: 0.5, patience_seconds: 60}
    """)
    assert fleet.clusters["a"] == [Node(4, "h100"), Node(4, "h100"), Node(4, "a100"), Node(2, "a100")]
    assert (fleet.homes, fleet.tenants) == ({"u": "a", "v": "b", "lab": "b"}, {"u": "lab", "w": "lab"})
    reserved = {Place("b", "h100"): 4, Place("a", "a100"): 2}
    assert fleet.contracts == {"lab": Contract(reserved=reserved, burst=0, priority=70, quota=9)}
    assert (fleet.tuning.price, fleet.tuning.patience_seconds) == (0.5, 60)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clusters:\n  - name: a\n    gups: 8", "Line 3: unknown key 'gups'. Did you mean gpus"),
        ("clusters:\n  a: -8", "Line 2: a is '-8', but must be a whole number"),
        ("clusters:\n  a: 0", "Line 2: a has no GPUs"),
        ("clusters:\n  a: {gpus: 8, gpus_per_node: 0}", "Line 2: gpus_per_node is 0, but must be from 1"),
        ("clusters:\n  a: {gpus: 9, nodes: 2}", "Line 2: 2 nodes of 8 GPUs don't make 9"),
        ("clusters:\n- {name: a, gpus: 8}\n- {name: a, gpus: 8}", "Line 3: a is already given on line 2"),
        ("clusters:\n- gpus: 8", "Line 2: this item of clusters lacks name"),
        ("clusters: {a: 8}\nusers:\n  u: b", "Line 3: there is no cluster 'b'"),
        (
            "clusters: {a: 8}\ntenants:\n  t: {reserved: 6}\n  s: {reserved: 6}",
            "Line 4: 6 GPUs can't be reserved",
        ),
        ("clusters: {a: 8}\nweights: {price: high}", "Line 2: price is 'high', but must be a number"),
        ("clusters: [", "Line 1: this is not valid YAML"),
    ],
)
def test_a_malformed_fleet_file_gets_the_line_and_the_cause(text, message):
    with pytest.raises(Refused, match=message):
        read_fleet(text.encode())


def test_an_inventory_gives_its_gpu_nodes_and_names_a_bad_row():
    text = (
        "cluster,node,cpus,memory_mb,gpu_model,gpus,switch\na,g[1-2],64,512000,H100,8,s1\na,login,8,1,,0,\n"
    )
    assert read_inventory(text).clusters == {"a": [Node(8, "h100", "s1")] * 2}
    with pytest.raises(Malformed, match="Line 4: a's node g2 is already on line 2"):
        read_inventory(text + "a,g2,64,512000,h100,8,s1\n")
    with pytest.raises(Malformed, match="Line 4: node is empty"):
        read_inventory(text + "Total,,136,,,16,\n")
    with pytest.raises(Malformed, match="Line 4: the cluster 'A' is spelled 'a' above"):
        read_inventory(text + "A,g3,64,512000,h100,8,s1\n")
    with pytest.raises(Malformed, match="Line 4: gpus is 'x'"):
        read_inventory(text + "a,g3,64,512000,h100,x,s1\n")
