"""A failed answer must never look like an idle or empty cluster."""

import pytest

from federation.slurm.errors import Unreadable
from federation.slurm.read.accounting import read_accounting
from federation.slurm.read.config import read_config, read_partitions, read_version
from federation.slurm.read.jobs import read_queue
from federation.slurm.read.nodes import read_nodes
from federation.slurm.read.policy import read_associations, read_qos, read_user_accounts

READERS = [
    read_queue,
    read_nodes,
    read_accounting,
    read_qos,
    read_associations,
    read_user_accounts,
    read_partitions,
    read_config,
    read_version,
]
FAILURES = {
    "empty": "",
    "blank": " \n",
    "cut short": '{"errors": [], "jobs": [{"job_id": 1',
    "no list": "{}",
    "not an object": "[]",
    "null": "null",
    "odd entries": '{"jobs": [1], "nodes": [{}], "qos": [[]], "associations": [null], "partitions": [""]}',
    # Slurm 22.05 prints this, and exits with 0, when the controller is down.
    "controller down": '{"errors": [{"error": "Unspecified error", "errno": -1}], "nodes": [], "jobs": []}',
    "message": "slurm_load_jobs error: Unable to contact slurm controller (connect failure)\n",
    "words": "Access denied\n",
    "another table": "Cluster|ControlHost\n",
}


@pytest.mark.parametrize("text", FAILURES.values(), ids=list(FAILURES))
@pytest.mark.parametrize("read", READERS)
def test_a_failed_answer_is_unreadable(read, text):
    with pytest.raises(Unreadable):
        read(text)


def test_a_stray_delimiter_is_not_read_as_other_columns():
    with pytest.raises(Unreadable, match="2 fields"):
        read_qos("Name|Priority\na|b|1\nc|2\n")
