"""A good input of each form, for the fuzzer to spoil."""

import io
import json
import struct

import openpyxl


def workbook(text, separator=","):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for line in text.splitlines():
        book.active.append([int(cell) if cell.isdigit() else cell for cell in line.split(separator)])
    book.save(file)
    return file.getvalue()


def _gguf(**figures):
    def text(words):
        return struct.pack("<Q", len(words)) + words.encode()

    pairs = [text("general.architecture") + struct.pack("<I", 8) + text("llama")]
    pairs += [text(f"llama.{name}") + struct.pack("<II", 4, value) for name, value in figures.items()]
    pairs += [text("tokenizer.tokens") + struct.pack("<IIQ", 9, 8, 2) + text("a") + text("b")]
    return b"GGUF" + struct.pack("<IQQ", 3, 0, len(pairs)) + b"".join(pairs)


SCRIPTS = [
    "#!/bin/bash\n#SBATCH -J 'a b' -N 2-4 --ntasks-per-node=8 -c 4\n#SBATCH --gres=gpu:h100:8,tmp:1G\n"
    "#SBATCH --time=1-02:00:00 --mem=64G --signal=B:USR1@90 # why\n#SBATCH -o %x-%j.out\nsrun train\n",
    "#!/bin/sh\n#SBATCH --array=0-15:4,20%2 --dependency=afterok:12:13+5,singleton\n"
    "#SBATCH -C '[a*2&b*1]' --exclude=gpu[01-04] --export=ALL,A=1 --nice=5 --switches=1@10:00\ntrue\n",
    "#!/bin/sh\n#SBATCH -n 4 --tres-per-task=cpu=2,gres/gpu=1 --mem-per-cpu=2G --mail-type=END,FAIL\ntrue\n",
    "#!/bin/sh\n#SBATCH --gpus=a100:4 --cpus-per-gpu=2 --mem-per-gpu=1T -t 90 -C (a|b)&c --exclusive\ntrue\n",
]

_TRES = "cpu=8,mem=64G,node=1,billing=2,gres/gpu=2,gres/gpu:h100=2"
_SET = {"set": True, "infinite": False, "number": 1772366400}
_WHOSE = {"job_id": 7, "name": "a", "account": "lab", "partition": "gpu", "qos": "normal", "nodes": "g[1-2]"}
_QUEUED = _WHOSE | {
    "job_state": ["RUNNING"],
    "gres_detail": ["gpu:h100:2(IDX:0-1)", "gpu:h100:1(IDX:3)"],
    "tres_alloc_str": _TRES,
    "tres_per_node": "gres/gpu:2",
    "array_job_id": 5,
    "array_task_string": "1-9:2%3",
    "start_time": _SET,
    "time_limit": 60,
    "exit_code": {
        "return_code": _SET | {"number": 0},
        "status": ["SUCCESS"],
        "signal": {"id": _SET | {"number": 9}},
    },
}
QUEUE = json.dumps({"jobs": [_QUEUED], "errors": []})
_NODE = {"name": "g1", "state": ["MIXED", "DRAIN"], "cpus": 8, "real_memory": 1000, "features": "a,b"}
NODES = json.dumps({"nodes": [_NODE | {"gres": "gpu:h100:8(S:0-1)", "gres_used": "gpu:h100:2(IDX:0,2-2)"}]})
_HELD = [{"type": "cpu", "name": "", "count": 8}, {"type": "gres", "name": "gpu", "count": 2}]
_TIMES = {"submission": 1700000000, "start": 1700000060, "end": 1700003660, "elapsed": 3600}
_ENDED = _WHOSE | {
    "user": "u1",
    "cluster": "hq",
    "state": {"current": ["COMPLETED"], "reason": "None"},
    "time": _TIMES | {"suspended": 0, "limit": 90},
    "tres": {"allocated": _HELD, "requested": _HELD},
    "array": {"job_id": 0, "task_id": None},
    "exit_code": {"status": "SUCCESS", "return_code": 0},
    "comment": {"job": ""},
}
SACCT_JSON = json.dumps({"jobs": [_ENDED]})
_RAN = "2024-03-01T10:00:00|2024-03-01T10:01:00|2024-03-01T11:01:00|01:00:00|1-00:00:00"
SACCT = (
    "JobID|JobName|User|Account|Submit|Start|End|Elapsed|Timelimit|AllocTRES|NodeList|ExitCode|State\n"
    f"12_3|train|u1|lab|{_RAN}|{_TRES}|g[1-2]|0:0|COMPLETED\n"
    f"12_3.batch|batch||lab|{_RAN}|{_TRES}|g1|0:0|COMPLETED\n"
    f"14|test|u2|lab|{_RAN}|{_TRES}|g1|0:9|CANCELLED by 5\n"
)
SACCT_FIXED = (
    "JobID  User  Account Start               Elapsed  AllocGRES  State\n"
    "------ ----- ------- ------------------- -------- ---------- ---------\n"
    "15     u1    lab     2024-03-01T10:01:00 01:00:00 gpu:h100:2 COMPLETED\n"
)
SACCT_CSV = (
    "JobID;User;Account;Start;End;ElapsedRaw;NCPUS;State\n"
    "15;u1;lab;13/03/2024 10:01:00;13/03/2024 11:01:00;3600;8;FAILED\n"
)
PARTITIONS = (
    "PartitionName=gpu AllowQos=a,b Default=YES DefaultTime=01:00:00 MaxTime=2-00:00:00 Nodes=g[1-4] "
    "State=UP DefMemPerCPU=2000 TRESBillingWeights=CPU=0.1,Mem=0.25G,GRES/gpu=1\n"
)
RESERVATIONS = (
    "ReservationName=r1 StartTime=1772366400 EndTime=2026-03-02T00:00:00 Nodes=g[1-2] Flags=MAINT,SPEC_NODES "
    "Users=root Accounts=(null) State=INACTIVE\n"
)
QOS = (
    "Name|Priority|Preempt|PreemptMode|GraceTime|MaxWall|Flags|UsageFactor|GrpTRES|GrpWall\n"
    "high|10|low|requeue|00:02:00|1-00:00:00|NoDecay|1.000000|billing=8,mem=2G|10:00\n"
)
ASSOCIATIONS = "Account|User|Partition|Par Name|QOS|Def QOS|GrpTRES\nlab|u1||root|a,b|a|gres/gpu=8\n"
USERS = "User|Account|Def Acct\nu1|lab|lab\n"
COUNTERS = (
    "ClusterName=hq Account=lab UserName=u1(5) Partition= ID=2 GrpTRES=cpu=N(0),gres/gpu=8(2)\n"
    "QOS=high(2) GrpTRES=cpu=N(0),billing=8(2)\n"
)
TOPOLOGY = "SwitchName=s1 Level=0 LinkSpeed=1 Nodes=g[1-4]\nBlockName=b1 Nodes=g[5-8]\n"

GPU_READINGS = [
    'DCGM_FI_DEV_GPU_UTIL{gpu="0",UUID="GPU-1",modelName="H100"} 93\n'
    'DCGM_FI_DEV_FB_USED{gpu="0"} 100\nDCGM_FI_DEV_XID_ERRORS{gpu="0"} 79\n'
    'DCGM_FI_PROF_GR_ENGINE_ACTIVE{gpu="1",GPU_I_ID="3",GPU_I_PROFILE="3g.40gb"} 0.5\n',
    "index, uuid, utilization.gpu [%], memory.used [MiB], power.draw [W]\n0, GPU-1, 93 %, 100 MiB, 350.5 W\n",
    "GPU 0: H100 (UUID: GPU-1)\n  MIG 3g.40gb Device 0: (UUID: MIG-1)\n",
    "<nvidia_smi_log><gpu><uuid>GPU-1</uuid><utilization><gpu_util>93 %</gpu_util></utilization><ecc_errors>"
    "<volatile><dram_correctable>2</dram_correctable></volatile></ecc_errors></gpu></nvidia_smi_log>",
    "==NVSMI LOG==\n\nGPU 00000000:01:00.0\n    Product Name : H100\n    Utilization\n        Gpu : 93 %\n",
    '{"card0": {"Unique ID": "0x1", "GPU use (%)": "93", "VRAM Total Memory (B)": "68702699520"}}',
]

ROSTER = 'Name,Email,Role\n"One, User",one@lab.example,admin\nTwo,Two <two@lab.example>,member\n'
RACKS = "node,cluster,site,rack,position,height,bmc,max watts\ng1,hq,north,r1,U4,2,bmc1.example,6000 W\n"
TRACE = "job_id,tenant,submit_time,duration,gpus,limit\n1,lab,0,600,8,900\n2,lab,60,01:00:00,4,\n"
DATED_TRACE = "id,user,submit,start,end,gres\n1,u1,2024-03-01 10:00,2024-03-01 10:01,2024-03-01 11:00,gpu:2\n"
FLEET = (
    "clusters:\n  - {name: hq, gpus: {h100: 16}}\n"
    "  - {name: campus, nodes: 2, gpus_per_node: 4, gpu_model: l40s}\n"
    "tenants:\n  - &a {name: lab, home: hq, burst: 24}\n"
    "  - {<<: *a, name: b, reserved: {l40s: 4}, priority: 70}\n"
)
DOCUMENT = "a: &a {b: 1, c: [2.5, true, null, '2026-03-01T12:00:00Z']}\nd:\n  <<: *a\n  e: |\n    text\n"
ACCESS = '{"partitions_file": "/a", "work_root": "/b", "ssh_host": "", "ssh_port": 22, "weights_gb": 5}'
BMC_LOGIN = '{"user": "a", "password": "b", "hosts": ["192.0.2.0/24"], "cipher_suite": 17}'

GGUF = _gguf(**{"attention.head_count": 9, "embedding_length": 576, "block_count": 30})
PROMPTS = '"Hello"\n{"id": 1, "prompt": "Hi", "expected": 2}\n{"url": "/v1/completions", "body": {"a": 1}}\n'
_ASKED = {"model": "m", "stream": True, "stream_options": {"include_usage": False}, "n": 2, "max_tokens": 9}
_SAID = [{"role": "user", "content": [{"type": "image_url"}]}, {"role": "assistant", "content": "a"}]
INQUIRY = json.dumps(_ASKED | {"messages": _SAID, "prompt": ["a", "b"], "input": _SAID, "n_predict": -1})
_USAGE = {"prompt_tokens": 3, "completion_tokens": 1}
EVENTS = [
    json.dumps({"choices": [{"delta": {"content": "a"}, "finish_reason": "stop"}], "usage": _USAGE}),
    json.dumps({"type": "response.completed", "item": {"id": "a"}, "response": {"usage": _USAGE}}),
]
STREAM = f"data: {EVENTS[0]}\n\n: remark\r\n\r\nevent: a\ndata: {EVENTS[1]}\n\ndata: [DONE]\n\n"
ENGINE_ERROR = '{"error": {"message": "too long", "type": "invalid", "code": "a", "param": "b"}}'
STATUS = '{"port": 8000, "phase": "ready", "detail": "a", "cache": [["model-1", 5]]}'
REPORT = '{"word": "ready", "move": 1, "peers": [["g1", 80]], "state_bytes": 5, "pause_seconds": 0.5}'
