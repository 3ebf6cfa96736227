"""nginx as a fixed-reply engine and as a plain proxy, and LiteLLM's proxy. One process each."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from benchmarks.front import MODEL, free_port, running
from portal.sandbox.ports import HOST

LITELLM = "litellm[proxy]==1.108.22"
LITELLM_KEY = "sk-benchmark-0123456789abcdef0123456789abcdef"
CHUNKS = 100

NGINX = """
daemon off; master_process off; pid {folder}/{port}.pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
    access_log off; keepalive_requests 100000000;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    {upstream}
    server {{ listen {host}:{port}; location = /up {{ return 200; }} {locations} }}
}}
"""
# nginx can't read a body, so a streamed request is told by its length.
ENGINE = """
    location / {{
        if ($content_length ~ "^\\d{{4}}") {{ rewrite ^ /stream last; }}
        default_type application/json; return 200 '{whole}';
    }}
    location = /stream {{
        default_type text/event-stream; set $ten '{ten}'; return 200 '{tens}{last}';
    }}
"""
PROXY = """
    location / { proxy_pass http://engine; proxy_http_version 1.1; proxy_set_header Connection ""; }
"""


def request_body(*, stream: bool) -> str:
    content = "What is the capital of France? " * (32 if stream else 4)
    body = {"model": MODEL, "messages": [{"role": "user", "content": content}], "max_tokens": CHUNKS}
    return json.dumps(body | {"stream": stream})


def program(name: str, package: str) -> str:
    if path := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return path
    raise click.ClickException(f"This needs {name}. Install the package {package}.")


@contextmanager
def _nginx(folder: Path, locations: str, upstream: str = "") -> Iterator[int]:
    port = free_port()
    conf = folder / f"{port}.conf"
    conf.write_text(NGINX.format(folder=folder, host=HOST, port=port, upstream=upstream, locations=locations))
    with running([program("nginx", "nginx-light"), "-c", conf], ready_at=f"http://{HOST}:{port}/up"):
        yield port


@contextmanager
def fixed_engine(folder: Path) -> Iterator[int]:
    def document(kind: str, choices: list[dict[str, object]], **rest: object) -> str:
        head = {"id": "chatcmpl-1", "object": kind, "created": 1, "model": MODEL}
        return json.dumps(head | {"choices": [{"index": 0} | choice for choice in choices]} | rest)

    def event(*choices: dict[str, object], **rest: object) -> str:
        return f"data: {document('chat.completion.chunk', list(choices), **rest)}\n\n"

    usage = {"prompt_tokens": 30, "completion_tokens": CHUNKS, "total_tokens": 30 + CHUNKS}
    message = {"role": "assistant", "content": "The capital of France is Paris."}
    locations = ENGINE.format(
        whole=document("chat.completion", [{"message": message, "finish_reason": "stop"}], usage=usage),
        # Varied, because LiteLLM ends a stream that repeats itself.
        ten="".join(event({"delta": {"content": f" word{n}"}, "finish_reason": None}) for n in range(10)),
        tens="${ten}" * (CHUNKS // 10),
        last=event({"delta": {}, "finish_reason": "stop"}) + event(usage=usage) + "data: [DONE]\n\n",
    )
    with _nginx(folder, locations) as port:
        yield port


@contextmanager
def plain_proxy(folder: Path, engine: int) -> Iterator[int]:
    upstream = f"upstream engine {{ server {HOST}:{engine}; keepalive 128; keepalive_requests 100000000; }}"
    with _nginx(folder, PROXY, upstream) as port:
        yield port


@contextmanager
def litellm(folder: Path, engine: int, venv: Path) -> Iterator[int]:
    """With a master key and no database, which is the least that it can do for a request."""
    if not (venv / "bin/litellm").exists():
        click.echo(f"Installing {LITELLM} in {venv}", err=True)
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin/pip", "install", "--quiet", LITELLM], check=True)
    port, conf = free_port(), folder / "litellm.yaml"
    model = {"model": f"openai/{MODEL}", "api_base": f"http://{HOST}:{engine}/v1", "api_key": "none"}
    settings = {"model_list": [{"model_name": MODEL, "litellm_params": model}]}
    conf.write_text(json.dumps(settings | {"general_settings": {"master_key": LITELLM_KEY}}))
    command = [str(venv / "bin/litellm"), f"--config={conf}", f"--host={HOST}", f"--port={port}"]
    quiet = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR", "LITELLM_MODE": "PRODUCTION"}
    with running(command, env=quiet, ready_at=f"http://{HOST}:{port}/health/liveliness"):
        yield port
