"""The command lines of llama.cpp and vLLM, and the plans from which a runner starts them or a service."""

import hashlib
import json
import re
from collections.abc import Sequence

from inference.runner.plan import PORT, SOCKET, THREADS, WEIGHTS, Plan, Weights

LLAMA_CPP, VLLM = "llama.cpp", "vllm"
GPU_MEMORY_SHARE = 0.9
MOST_ARGUMENTS = 100
LONGEST_ARGUMENT = 20_000

# They decide where the engine listens, what it loads, or what the fit and the gateway count on.
OWNED = {
    LLAMA_CPP: """
        --host --port --reuse-port --api-prefix --path --api-key --api-key-file --ssl-key-file --ssl-cert-file
        -m --model -mu --model-url -dr --docker-repo -hf -hfr --hf-repo -hff --hf-file -hft --hf-token
        --models-dir --models-preset -a --alias -c --ctx-size -np --parallel --embedding --embeddings
        --context-shift --webui --ui --props
    """,
    VLLM: """
        --host --port --uds --root-path --api-key --ssl-keyfile --ssl-certfile --headless --grpc --config
        --model --revision --download-dir --hf-token --served-model-name --max-model-len --max-num-seqs
        --runner --task --gpu-memory-utilization -tp --tensor-parallel-size -pp --pipeline-parallel-size
        -dp --data-parallel-size
    """,
}
# They write prompts or answers down, or show them to others.
REVEALING = {
    LLAMA_CPP: """
        -v --verbose --log-verbose -lv --verbosity --log-verbosity --verbose-prompt --log-prompts-dir
        --slots --slot-save-path -lcd --lookup-cache-dynamic
    """,
    VLLM: "--enable-log-requests --no-disable-log-requests --enable-log-outputs --log-config-file",
}
# They let a repository's author, or anyone with a key, act with the replica's Unix account.
STAFF_ONLY = {
    LLAMA_CPP: "--tools --media-path --webui-mcp-proxy --ui-mcp-proxy",
    VLLM: """
        --trust-remote-code --trust-request-chat-template --allowed-local-media-path --tool-server
        --tool-parser-plugin --middleware
    """,
}


def model_plan(
    *,
    name: str,
    engine: str,
    task: str,
    source: str,
    revision: str,
    file: str,
    image: str,
    arguments: Sequence[str],
    context: int,
    concurrency: int,
    gpus: int,
    start_seconds: int,
    size: int,
) -> Plan:
    """`context` is for each request. `size` is the weights' bytes, or 0 if that is unknown."""
    entry = weights_name(engine=engine, source=source, revision=revision, file=file)
    engines = {LLAMA_CPP: _llama_cpp, VLLM: _vllm}
    plan = engines[engine](name, task == "embed", context, concurrency, gpus)
    return plan._replace(
        arguments=(*plan.arguments, *arguments),
        weights=Weights(source, revision, file, engine == LLAMA_CPP, entry, size),
        image=image,
        start_seconds=start_seconds,
    )


def service_plan(
    *,
    command: str,
    health_path: str,
    image: str,
    mounts: Sequence[str],
    start_seconds: int,
    state_folder: str = "",
    gated: bool = False,
) -> Plan:
    """`mounts` are Pyxis's SOURCE:TARGET[:FLAGS]."""
    return Plan(
        command=("bash", "-c"),
        arguments=(command,),
        key_variable="MOORAGE_SERVICE_TOKEN",
        service=True,
        image=image,
        mounts=tuple(mounts),
        health_path=health_path,
        start_seconds=start_seconds,
        environment=(("MOORAGE_STATE_DIR", state_folder),) if state_folder else (),
        state_folder=state_folder,
        gated=gated,
    )


def weights_name(*, engine: str, source: str, revision: str, file: str) -> str:
    """The name of the weights in a cluster's cache. A folder has none."""
    if source.startswith("/"):
        return ""
    identity = json.dumps([engine == LLAMA_CPP, source, revision or "main", file])
    readable = re.sub(r"[^A-Za-z0-9]+", "-", source).strip("-")[:80] or "weights"
    return f"{readable}-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"


def check_arguments(engine: str, arguments: object, *, private: bool) -> None:
    """Raises ValueError unless these may follow Moorage's own on the engine's command line."""
    if not isinstance(arguments, list | tuple) or not all(isinstance(word, str) for word in arguments):
        raise ValueError('Give the arguments as a list of strings, such as ["--seed", "1"].')
    if len(arguments) > MOST_ARGUMENTS or any(len(word) > LONGEST_ARGUMENT for word in arguments):
        raise ValueError(f"Give at most {MOST_ARGUMENTS} arguments, of {LONGEST_ARGUMENT:,} characters each.")
    if any(re.search("[\0\ud800-\udfff]", word) for word in arguments):
        raise ValueError("An argument holds a NUL or bytes that are not text. Remove them.")
    if arguments and not arguments[0].startswith("-"):
        raise ValueError(f"Begin the arguments with a flag, not with {arguments[0][:40]!r}.")
    for word in arguments:
        if flag := _among(engine, word, OWNED):
            raise ValueError(f"Moorage decides {flag}, from the model's settings. Leave it out.")
        if flag := _among(engine, word, REVEALING):
            raise ValueError(f"With {flag}, prompts could be logged or shown. Leave it out.")
        if private and (flag := _among(engine, word, STAFF_ONLY)):
            raise ValueError(f"With {flag}, others could use your cluster account. Only staff may give it.")


def _among(engine: str, word: str, flags: dict[str, str]) -> str:
    """Both engines read `_` as `-`. vLLM also takes a flag's beginning for it, and a key after a dot."""
    name = re.split(r"[=.\s]", word, maxsplit=1)[0].replace("_", "-")
    known = flags[engine].split()
    if name in known:
        return name
    shortened = engine == VLLM and re.match(r"--?[a-z]", name)
    return next((flag for flag in known if shortened and flag.startswith(name)), "")


def _llama_cpp(name: str, embed: bool, context: int, concurrency: int, gpus: int) -> Plan:
    words: list[object] = [
        *("--alias", name, "--ctx-size", context * concurrency, "--parallel", concurrency),
        *("--n-gpu-layers", 999 if gpus else 0),
        # An idle connection holds a thread, and the health check must still find one.
        *("--threads-http", 4 * concurrency + 8),
        # Its own default of 8 GiB of saved prompts could take the job over its memory.
        *("--cache-ram", 0 if embed else 1024),
        *("--no-webui", "--no-slots", "--no-context-shift"),
        # An input to embed has to fit one batch.
        *(("--embeddings", "--batch-size", context, "--ubatch-size", context) if embed else ("--jinja",)),
    ]
    return Plan(
        command=("llama-server", "--model", WEIGHTS, "--host", "127.0.0.1", "--port", PORT, "-t", THREADS),
        arguments=tuple(map(str, words)),
        key_variable="LLAMA_API_KEY",
    )


def _vllm(name: str, embed: bool, context: int, concurrency: int, gpus: int) -> Plan:
    words: list[object] = [
        *("--served-model-name", name, "--max-model-len", context, "--max-num-seqs", concurrency),
        *("--tensor-parallel-size", max(gpus, 1), "--gpu-memory-utilization", GPU_MEMORY_SHARE),
        *("--no-enable-log-requests", "--disable-uvicorn-access-log"),
        *(("--runner", "pooling") if embed else ()),
    ]
    return Plan(
        # Its key doesn't guard /invocations, so on a port the node's other users could call the model.
        command=("vllm", "serve", WEIGHTS, "--uds", SOCKET),
        arguments=tuple(map(str, words)),
        environment=(("VLLM_NO_USAGE_STATS", "1"),),
        key_variable="VLLM_API_KEY",
    )
