"""Running a file of prompts against a model, behind all other work."""

import base64
import json
import posixpath
import zlib

from django.conf import settings
from django.db import transaction

from federation.actions.volumes import volumes_of
from inference.actions.keys import key_for_workload
from inference.gateway.inquiries import MOST_TOKENS
from inference.models import Endpoint, Key
from inference.reading.catalogue import find_model
from inference.reading.fitting import holding_volume
from inference.runner.bundle import packed
from inference.runner.prompts import read_prompts
from scheduling.actions.submitting import Order, submit_workloads
from scheduling.keeping import Keeping
from scheduling.models import Workload
from scheduling.submission import Submission
from tenants.access import Actor
from tenants.errors import Refused
from tenants.models import Project
from tenants.tiers import Tier

MOST_CONCURRENCY = 256
MOST_PACKED_BYTES = 900_000  # they travel in the job's script
ON_A_VOLUME = "Put the file on one of the project's volumes, and give its path."


def _packed_prompts(prompts: bytes, *, embeds: bool) -> str:
    try:
        count = sum(1 for _ in read_prompts(prompts, embeds))
    except ValueError as error:
        raise Refused(str(error), "prompts") from None
    if not count:
        raise Refused("The file has no prompts.", "prompts")
    text = base64.b64encode(zlib.compress(prompts)).decode()
    if len(text) > MOST_PACKED_BYTES:
        raise Refused(f"The file is too large to travel with its job. {ON_A_VOLUME}", "prompts")
    return text


def _volume(project: Project, path: str) -> str:
    volumes = list(volumes_of(project))
    if volume := holding_volume(posixpath.normpath(path), volumes):
        return volume.name
    paths = ", ".join(volume.path for volume in volumes) or "it has none"
    raise Refused(f"The file has to lie in one of the project's volumes: {paths}.", "path")


@transaction.atomic
def submit_evaluation(
    actor: Actor,
    project: Project,
    model: Endpoint | str,
    *,
    prompts: bytes = b"",
    path: str = "",
    name: str = "",
    concurrency: int = 4,
    max_tokens: int | None = None,
) -> Workload:
    """`prompts` is a JSON Lines file, or `path` names one on a volume."""
    actor.require("submit_work", project)
    endpoint = find_model(actor, model if isinstance(model, str) else model.name, project.tenant)
    if prompts and path:
        raise Refused("Give a file of prompts or the path of one, and not both.", "path")
    if not 1 <= concurrency <= MOST_CONCURRENCY:
        raise Refused(f"An evaluation sends from 1 to {MOST_CONCURRENCY} prompts at once.", "concurrency")
    if max_tokens is not None and not 1 <= max_tokens <= MOST_TOKENS:
        raise Refused(f"The most tokens in an answer is from 1 to {MOST_TOKENS:,}.", "max_tokens")
    embeds = endpoint.task == Endpoint.Task.EMBED
    order = {"model": endpoint.name, "embeds": embeds, "concurrency": concurrency, "max_tokens": max_tokens}
    order |= {"path": path, "prompts": "" if path else _packed_prompts(prompts, embeds=embeds)}
    submission = Submission(
        script=packed("evaluation", json.dumps(order)),
        name=name or f"Evaluation of {endpoint.name}",
        tier=Tier.RECLAIMABLE.value,
        cpus=1,
        volumes=[_volume(project, path)] if path else [],
        environment={"OPENAI_BASE_URL": settings.GATEWAY_URL},
    )
    kept = Keeping(kind=Workload.Kind.EVALUATION.value)
    (workload,) = submit_workloads(actor, [Order(project, submission, kept=kept)])
    key_for_workload(workload, Key.Purpose.EVALUATION, [endpoint.name])
    return workload
