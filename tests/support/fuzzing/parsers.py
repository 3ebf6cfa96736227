"""Each parser that Moorage has of its own, with good inputs and the errors that its callers expect."""

import base64
import io
import json
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from django.core.exceptions import ImproperlyConfigured
from rest_framework.exceptions import ParseError

from billing.history.jobs import Options, Reader
from billing.rating.periods import read_month
from federation.catalogue.names import recognise
from federation.hardware.access import Login
from federation.hardware.gpus import fetching
from federation.hardware.gpus.formats import read_gpus
from federation.hardware.gpus.values import NoReading
from federation.provisioning.inventory import InventoryError
from federation.provisioning.reading import read_inventory
from federation.racksheet import read_racksheet
from federation.slurm import file_names, hostlist
from federation.slurm.access import Access
from federation.slurm.errors import SlurmError
from federation.slurm.latency import read_round_trips
from federation.slurm.read import accounting, config, counters, jobs, nodes, policy, reservations, topology
from federation.slurm.shell import Reply
from inference.engines import check_arguments
from inference.gateway import inquiries, llama_cpp
from inference.gateway.directory import Route
from inference.gateway.events import Events
from inference.gateway.refusals import Refusal, from_engine
from inference.runner import proof, status
from inference.runner.prompts import read_prompts
from inference.sizing.anatomy import Illegible, read_config
from inference.sizing.gguf import read_gguf
from portal.fleetfile import read_fleet
from portal.id_ranges import id_range
from scheduling.moves.orders import Report
from scheduling.sbatch.reader import read_job
from scheduling.sbatch.spec import ScriptError
from scheduling.sbatch.text import decode_script
from scheduling.simulation.read import read_trace
from scheduling.simulation.trace import Malformed
from tenants.api.parsing import BoundedJson
from tenants.document import read_document
from tenants.identity.claims import values_of
from tenants.public_keys import read_public_key
from tenants.refusal import Refused
from tenants.rosters.reading import read_roster
from tenants.webhooks.addresses import check_url
from tests.support import configs
from tests.support.fuzzing import samples as s

EXAMPLES = Path(__file__).parents[3] / "examples/inventories"
PUBLIC_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAINdamAGCsQq31Uv+08lkBzoO4XLz2qYjJa8CGmj3B1Ea a laptop"
PACKED_READING = base64.b64encode(zlib.compress(s.GPU_READINGS[2].encode())).decode()


class Parser(NamedTuple):
    read: Callable[[bytes], object]
    samples: list[str | bytes]
    refusals: type[Exception] | tuple[type[Exception], ...] = ()


def of_text(read):
    return lambda data: read(data.decode(errors="replace"))


def of_json(read):
    def reading(data):
        try:
            document = json.loads(data)
        except (ValueError, RecursionError):
            return None
        return read(document)

    return reading


def _hosts(text):
    names = hostlist.expand(text)
    assert len(names) > 2000 or set(hostlist.expand(hostlist.compress(names))) == set(names)


def _file_name(data):
    text = file_names.name_as_text(data)
    assert text.isprintable()
    parts = file_names.path_parts(text)
    assert b".." not in parts
    assert file_names.path_parts(file_names.path_as_text(parts)) == parts


def _document(data):
    root = read_document(data)
    root.data()
    for value in (item for entry in root.entries().values() for item in entry.entries().values()):
        for one in [value] if value.key != "c" else value.items():
            for read in (one.count, one.number, one.amount, one.factor, one.cap, one.flag, one.moment):
                with suppress(Refused):
                    read()


def _inquiry(data):
    for operation in inquiries.OPERATIONS.values():
        route = Route(id=1, name="m", embeds=operation is inquiries.EMBEDDINGS, context=4096)
        with suppress(Refusal):
            asked = inquiries.Inquiry(operation, inquiries.read_document(data), len(data), route)
            assert 0 < asked.input_estimate <= asked.input_bound


def _stream(data):
    """Where the packets are cut changes nothing that the client gets."""
    whole, cut = (Events(named=False, wants_usage=True) for _ in range(2))
    passed = whole.feed(data)
    half = len(data) // 2
    in_two = cut.feed(data[:half]) + cut.feed(data[half:])
    assert whole.ended or passed.rstrip() == in_two.rstrip()
    llama_cpp.Numbering()(passed + whole.finish())


def _sweep(text):
    targets = {"g1": fetching.target_of("ssh://g1"), "g2": fetching.target_of("ssh://g2")}
    assert fetching.fetch(targets, lambda *_: Reply(0, text, "")).keys() == targets.keys()


def _slurm(read, *samples):
    return Parser(of_text(read), list(samples), SlurmError)


def _inventory(name):
    return Parser(partial(read_inventory, name=name), [(EXAMPLES / name).read_bytes()], InventoryError)


PARSERS = {
    "script": Parser(lambda data: read_job(decode_script(data)), s.SCRIPTS, ScriptError),
    "host-list": Parser(of_text(_hosts), ["gpu[01-04,09],login", "r[1-2]n[8-11].a"], ValueError),
    "queue": _slurm(jobs.read_queue, s.QUEUE),
    "nodes": _slurm(nodes.read_nodes, s.NODES),
    "accounting": _slurm(accounting.read_accounting, s.SACCT, s.SACCT_JSON),
    "partitions": _slurm(config.read_partitions, s.PARTITIONS),
    "slurm-config": _slurm(config.read_config, "ClusterName = hq\nPreemptMode = (null)\n"),
    "slurm-version": _slurm(config.read_version, "slurm-wlm 22.05.8\n"),
    "reservations": _slurm(reservations.read_reservations, s.RESERVATIONS),
    "qos": _slurm(policy.read_qos, s.QOS),
    "associations": _slurm(policy.read_associations, s.ASSOCIATIONS),
    "users": _slurm(policy.read_user_accounts, s.USERS),
    "counters": _slurm(counters.read_counters, s.COUNTERS),
    "topology": _slurm(topology.read_topology, s.TOPOLOGY),
    "round-trips": _slurm(partial(read_round_trips, addresses="ab"), '[{"ms": 1.5}, {"error": "a"}]'),
    "file-name": Parser(_file_name, [b"runs/caf\xc3\xa9 \xff\\x41.log"], ValueError),
    "gpu-reading": Parser(of_text(read_gpus), s.GPU_READINGS, NoReading),
    "gpu-sweep": Parser(
        of_text(_sweep), [json.dumps({"g1": {"body": PACKED_READING}, "g2": {"error": "a"}})]
    ),
    "gpu-name": Parser(of_text(recognise), ["NVIDIA H100 80GB HBM3", "a100_3g.40gb"]),
    "metrics-url": Parser(of_text(fetching.target_of), ["http://g1.example:9400/metrics?a=1"], NoReading),
    "access-file": Parser(of_text(Access.from_json), [s.ACCESS], ValueError),
    "bmc-login": Parser(Login.from_json, [s.BMC_LOGIN], ValueError),
    "inventory-csv": _inventory("north.csv"),
    "inventory-yaml": _inventory("south.yaml"),
    "racks": Parser(read_racksheet, [s.RACKS], Refused),
    "roster": Parser(read_roster, [s.ROSTER, s.ROSTER.encode("utf-16"), s.workbook(s.ROSTER)], Refused),
    "history": Parser(
        lambda data: list(Reader(io.BytesIO(data), Options(ZoneInfo("Europe/Berlin")))),
        [s.SACCT, s.SACCT_JSON, s.SACCT_FIXED, s.SACCT_CSV, s.workbook(s.SACCT, "|")],
        Refused,
    ),
    "trace": Parser(read_trace, [s.TRACE, s.DATED_TRACE, s.SACCT, s.SACCT_JSON], Malformed),
    "fleet-file": Parser(read_fleet, [s.FLEET], Refused),
    "yaml": Parser(_document, [s.DOCUMENT], Refused),
    "api-json": Parser(lambda data: BoundedJson().parse(io.BytesIO(data)), [s.INQUIRY], ParseError),
    "month": Parser(of_text(read_month), ["2026-03"], (Refused, ValueError)),
    "id-range": Parser(of_text(partial(id_range, "A")), ["200000-299999"], ImproperlyConfigured),
    "public-key": Parser(of_text(read_public_key), [PUBLIC_KEY], Refused),
    "webhook-url": Parser(
        of_text(check_url), ["https://a.example:8443/b?c=d", "http://[2001:db8::1]/"], Refused
    ),
    "claims": Parser(
        of_json(lambda claims: isinstance(claims, dict) and values_of(claims, ["a.b", "groups"])),
        ['{"a": {"b": ["x", 1]}, "groups": "y", "_claim_names": {"c": "d"}}'],
    ),
    "gguf": Parser(partial(read_gguf, file_bytes=10**9), [s.GGUF], Illegible),
    "model-config": Parser(
        of_json(read_config), [json.dumps(configs.MIXTRAL), json.dumps(configs.DEEPSEEK_V3)], Illegible
    ),
    "engine-arguments": Parser(
        of_json(partial(check_arguments, "vllm", private=True)),
        ['["--seed", "1", "--dtype=half"]'],
        ValueError,
    ),
    "prompts": Parser(lambda data: list(read_prompts(data, embeds=False)), [s.PROMPTS], ValueError),
    "inquiry": Parser(_inquiry, [s.INQUIRY]),
    "stream": Parser(_stream, [s.STREAM]),
    "event": Parser(lambda data: _stream(b"data: %b\n\n" % data), s.EVENTS),
    "engine-error": Parser(lambda data: llama_cpp.blamed(from_engine(500, data)).body, [s.ENGINE_ERROR]),
    "greeting": Parser(partial(proof.answer, "secret"), [f"{proof.VERSION} {proof.TALK} {'0' * 32}\n"]),
    "countersign": Parser(
        partial(proof.countersign, "secret", "1"), [f"{proof.sign('secret', 'replica 1')} 2"]
    ),
    "replica-status": Parser(status.read, [s.STATUS]),
    "move-report": Parser(Report.read, [s.REPORT]),
}
