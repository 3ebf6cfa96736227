"""Code to copy: a first request to a model or a service, in each language."""

import json
import shlex
from dataclasses import dataclass

from django.conf import settings

from inference.models import Endpoint
from inference.reading.catalogue import service_url

# Not OPENAI_API_KEY, or whoever has one of OpenAI's own there would send it to us.
KEY_VARIABLE = "MOORAGE_KEY"
QUESTION = "Why do ships moor bow to the wind?"
PASSAGE = "The harbour is quiet at dawn."

PYTHON = """\
{imports}from openai import OpenAI

client = OpenAI(
    base_url={url},
    api_key={key},
)
"""
PYTHON_CHAT = """\
stream = client.chat.completions.create(
    model={model},
    messages=[{{"role": "user", "content": {text}}}],
    stream=True,
)
for chunk in stream:
    if chunk.choices:
        print(chunk.choices[0].delta.content or "", end="", flush=True)"""
PYTHON_EMBEDDING = """\
response = client.embeddings.create(
    model={model},
    input=[{text}],
)
print(response.data[0].embedding)"""

JAVASCRIPT = """\
import OpenAI from "openai";

const client = new OpenAI({{
  baseURL: {url},
  apiKey: {key},
}});
"""
JAVASCRIPT_CHAT = """\
const stream = await client.chat.completions.create({{
  model: {model},
  messages: [{{ role: "user", content: {text} }}],
  stream: true,
}});
for await (const chunk of stream) {{
  process.stdout.write(chunk.choices[0]?.delta.content ?? "");
}}"""
JAVASCRIPT_EMBEDDING = """\
const response = await client.embeddings.create({{
  model: {model},
  input: [{text}],
}});
console.log(response.data[0].embedding);"""


@dataclass(frozen=True, slots=True)
class Snippet:
    language: str
    code: str


def _curl(url: str, secret: str, body: dict[str, object] | None = None) -> str:
    lines = [f"curl {shlex.quote(url)}", f'-H "Authorization: Bearer {secret or "$" + KEY_VARIABLE}"']
    if body:
        fields = ",\n".join(f"    {json.dumps(name)}: {json.dumps(value)}" for name, value in body.items())
        lines += ['-H "Content-Type: application/json"', "-d " + shlex.quote(f"{{\n{fields}\n  }}")]
    return " \\\n  ".join(lines)


def model_snippets(model: Endpoint, secret: str = "") -> list[Snippet]:
    """Without a secret, they read the key from the environment."""
    embeds, url = model.task == Endpoint.Task.EMBED, settings.GATEWAY_URL
    # A JSON string is a string in Python and in JavaScript too.
    words = {"url": url, "model": model.name, "text": PASSAGE if embeds else QUESTION}
    quoted = {name: json.dumps(word) for name, word in words.items()}
    python = f"{PYTHON}\n{PYTHON_EMBEDDING if embeds else PYTHON_CHAT}".format(
        imports="" if secret else "import os\n\n",
        key=json.dumps(secret) if secret else f'os.environ["{KEY_VARIABLE}"]',
        **quoted,
    )
    javascript = f"{JAVASCRIPT}\n{JAVASCRIPT_EMBEDDING if embeds else JAVASCRIPT_CHAT}".format(
        key=json.dumps(secret) if secret else f"process.env.{KEY_VARIABLE}", **quoted
    )
    if embeds:
        curl = _curl(f"{url}/embeddings", secret, {"model": model.name, "input": [PASSAGE]})
    else:
        messages = [{"role": "user", "content": QUESTION}]
        curl = _curl(f"{url}/chat/completions", secret, {"model": model.name, "messages": messages})
    return [Snippet("Python", python), Snippet("curl", curl), Snippet("JavaScript", javascript)]


def service_snippet(service: Endpoint) -> str:
    return _curl(service_url(service), "")
