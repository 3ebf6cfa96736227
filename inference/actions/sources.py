"""Where a model's answers come from: weights on the hub or in a folder, or an engine at a URL."""

import re
from dataclasses import asdict
from urllib.parse import urlsplit

from django.core.exceptions import ValidationError

from federation.actions.volumes import volumes_of
from federation.models.volumes import validate_path
from inference import engines, hub
from inference.models import Endpoint
from inference.reading.fitting import holding_volume
from inference.sizing.anatomy import Anatomy, Illegible, read_config
from tenants.errors import Refused

RELATIVE = re.compile(r"(?!.*\.\.)\w[\w.+=-]*(/\w[\w.+=-]*)*", re.ASCII)
IMAGE = re.compile(r"[\w/][\w.:/@#+=-]*", re.ASCII)
CONTAINER_IMAGE = re.compile(
    r"([A-Za-z0-9][A-Za-z0-9.-]*(:\d+)?/)?[a-z0-9][a-z0-9._-]*(/[a-z0-9][a-z0-9._-]*)*"
    r"(:\w[\w.-]{0,127})?(@sha256:[0-9a-f]{64})?",
    re.ASCII,
)


def check_image(endpoint: Endpoint) -> None:
    image = endpoint.image
    if endpoint.on_kubernetes:
        if not CONTAINER_IMAGE.fullmatch(image):
            form = "[REGISTRY/]NAME[:TAG][@sha256:DIGEST]"
            raise Refused(f"On Kubernetes it needs an image that has python3. Give it as {form}.", "image")
    elif image and not IMAGE.fullmatch(image):
        raise Refused("Give the image as Pyxis takes it: [REGISTRY#]NAME[:TAG], or a file's path.", "image")


def _check_url(endpoint: Endpoint) -> None:
    try:
        parts = urlsplit(endpoint.url)
        sound = (
            parts.scheme in ("http", "https") and (parts.hostname or "").encode("idna") and parts.port != 0
        )
    except ValueError:
        sound = False
    if not sound or not re.fullmatch(r"[!-~]+", endpoint.url) or re.search("[?#]", endpoint.url):
        raise Refused("Give the engine's base URL, such as http://10.0.0.5:8000/v1, with no query.", "url")
    if "@" in parts.netloc:
        raise Refused("Keep credentials out of the URL. Name the engine's key with url_secret.", "url")


def _check_folder(endpoint: Endpoint) -> None:
    try:
        validate_path(endpoint.source)
    except ValidationError as error:
        raise Refused(f"The folder can't be used. {error.messages[0]}", "source") from None
    if endpoint.revision:
        raise Refused("A folder has no revisions. Leave the revision out.", "revision")
    if endpoint.private and endpoint.project:
        volumes = list(volumes_of(endpoint.project))
        if holding_volume(endpoint.source, volumes) is None:
            paths = ", ".join(volume.path for volume in volumes) or "it has none"
            raise Refused(f"The folder has to lie in one of the project's volumes: {paths}.", "source")


def check_source(endpoint: Endpoint) -> None:
    if bool(endpoint.url) == bool(endpoint.source):
        either = "" if endpoint.private else ", or else the URL of an engine that already runs"
        raise Refused(f"Give a source, which is a Hugging Face repository or a folder{either}.", "source")
    if endpoint.url and endpoint.on_kubernetes:
        raise Refused("An engine at a URL has no replicas to run on Kubernetes. Set slurm.", "runtime")
    if endpoint.url:
        _check_url(endpoint)
        return
    if endpoint.in_folder:
        _check_folder(endpoint)
    elif not hub.REPOSITORY.fullmatch(endpoint.source):
        raise Refused("Give the source as OWNER/NAME on the hub, or as a folder's absolute path.", "source")
    if endpoint.revision and not RELATIVE.fullmatch(endpoint.revision):
        raise Refused("Give the revision as the name of a branch or a tag, or as a commit.", "revision")
    if endpoint.file and not (RELATIVE.fullmatch(endpoint.file) and endpoint.file.endswith(".gguf")):
        raise Refused("Give the file as the path of a .gguf file inside the source.", "file")
    if endpoint.file and endpoint.engine != Endpoint.Engine.LLAMA_CPP:
        raise Refused("Only llama.cpp loads a GGUF file. Use that engine, or leave the file out.", "file")
    check_image(endpoint)
    try:
        engines.check_arguments(endpoint.engine, endpoint.arguments, private=endpoint.private)
    except ValueError as error:
        raise Refused(str(error), "arguments") from None


def illegible(error: Illegible) -> str:
    return f"The model's size can't be worked out from its config: {error}. Give a config that says it."


def anatomy_of(endpoint: Endpoint, config: object = None) -> Anatomy:
    """From the config if there is one, and else from the hub. Raises Refused, or hub.Silent."""
    try:
        if config is not None:
            return read_config(config)
        gguf, ours = endpoint.engine == Endpoint.Engine.LLAMA_CPP, not endpoint.private
        return hub.inspect(endpoint.source, endpoint.revision, endpoint.file, gguf=gguf, with_token=ours)
    except hub.Absent as error:
        raise Refused(str(error), "source") from None
    except Illegible as error:
        raise Refused(illegible(error), "source" if config is None else "config") from None


def adopt(endpoint: Endpoint, anatomy: Anatomy) -> None:
    # An engine's own flags, such as those for RoPE scaling, can stretch a context.
    if 0 < anatomy.longest < (endpoint.context or 0) and not endpoint.arguments:
        raise Refused(f"The model was made for {anatomy.longest:,} tokens. Lower its context.", "context")
    endpoint.anatomy, endpoint.context = asdict(anatomy), endpoint.context or anatomy.default_context
