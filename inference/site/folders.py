"""Reading the config of a model that lies in a folder, with the rights of the user that it will run as."""

import re

from django.utils import timezone

from federation.models import Cluster
from federation.slurm.driver import Slurm
from federation.slurm.errors import NotReady, Rejected
from inference import hub
from inference.actions import sources
from inference.actions.inspecting import contained, due_for_inspection, record_inspection
from inference.models import Endpoint
from inference.reading.fitting import pools_for
from inference.sizing.anatomy import Anatomy, Illegible, read_config
from inference.sizing.gguf import HEAD_BYTES, read_gguf
from scheduling.reading.fleet import Fleet

MOST_CONFIG_BYTES = 1 << 20


def unread_folders() -> dict[Endpoint, str]:
    """Each with the cluster that is to read it, or nothing while no cluster that it may use is answering."""
    endpoints = list(due_for_inspection().filter(source__startswith="/"))
    fleet = Fleet(timezone.now()) if endpoints else None
    return {
        endpoint: next((pool.place.cluster for pool in pools_for(endpoint, fleet) if pool.online), "")
        for endpoint in endpoints
        if fleet
    }


def _read(slurm: Slurm, endpoint: Endpoint) -> Anatomy | str:
    assert endpoint.user is not None
    path = f"{endpoint.source}/{endpoint.file or 'config.json'}"
    try:
        piece = slurm.read_log(
            endpoint.user.unix_name, path, 0, HEAD_BYTES if endpoint.file else MOST_CONFIG_BYTES
        )
        if not piece.data:
            return f"There is no {path} on {slurm.name}. For a folder of GGUF files, name the file."
        if not endpoint.file:
            return read_config(hub.parsed(piece.data))
        parts = re.search(r"-of-(\d{5})\.gguf\Z", path)  # all but the last are about as large as the first
        return read_gguf(piece.data, piece.size * max(1, int(parts[1]) if parts else 1))
    except Illegible as error:
        return sources.illegible(error)
    except (NotReady, Rejected) as error:
        return f"Its config can't be read on {slurm.name}. {error}."


def inspect_folders(cluster: Cluster, slurm: Slurm) -> None:
    for endpoint, reader in unread_folders().items():
        if reader == cluster.name:
            with contained(endpoint):
                record_inspection(endpoint, _read(slurm, endpoint))
