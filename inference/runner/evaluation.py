"""An evaluation's job: each prompt of a file goes to the gateway, and each result to a line of its own."""

import base64
import json
import os
import sys
import threading
import time
import urllib.error
import urllib.request
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException
from typing import Any, Dict, List, Tuple

from inference.runner import proof
from inference.runner.prompts import Prompt, read_prompts

RESULTS = "results.jsonl"
ANSWER_SECONDS = 3600
PATIENCE_SECONDS = 3600  # for a gateway or a model that is away
MOST_TRIES = 3  # of a prompt that an engine fails on
LIMITS = {"/chat/completions": "max_tokens", "/completions": "max_tokens", "/responses": "max_output_tokens"}

Json = Dict[str, Any]


class Halt(Exception):
    """No other prompt would fare better."""


def _post(url: str, key: str, body: Json) -> Tuple[int, Json, float]:
    """The status, which is 0 without an answer, the answer, and how long to wait before another try."""
    headers = {"Authorization": "Bearer " + key, "Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    try:
        try:
            response = urllib.request.urlopen(request, timeout=ANSWER_SECONDS)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.getcode(), json.load(response), float(response.headers.get("Retry-After", 1))
    except (OSError, HTTPException, ValueError) as error:
        return 0, {"error": {"message": f"{url} did not answer: {error}"}}, 5


def _output(answer: Json) -> Any:
    if "data" in answer:
        return [item.get("embedding") for item in answer["data"]]
    if "output" in answer:
        return "".join(
            part.get("text", "") for item in answer["output"] for part in item.get("content") or ()
        )
    choice = (answer.get("choices") or [{}])[0]
    message = choice.get("message") or {}
    return message.get("content") or message.get("tool_calls") or choice.get("text", "")


class Evaluation:
    def __init__(self, order: Json) -> None:
        self._order, self._url = order, os.environ["OPENAI_BASE_URL"]
        self._key = proof.gateway_key(os.environ["MOORAGE_SECRET"])
        self._path = os.path.join(os.environ["MOORAGE_STATE_DIR"], RESULTS)
        self._lock, self._halted = threading.Lock(), ""
        self._results: Dict[int, Json] = {}

    def _ask(self, prompt: Prompt) -> Json:
        body = dict(prompt.body, model=self._order["model"], stream=False)
        limited = any(name.startswith("max_") and name.endswith("tokens") for name in body)
        if self._order["max_tokens"] and prompt.path in LIMITS and not limited:
            body[LIMITS[prompt.path]] = self._order["max_tokens"]
        gives_up, tries = time.monotonic() + PATIENCE_SECONDS, 0
        while not self._halted:
            status, answer, pause = _post(self._url + prompt.path, self._key, body)
            if status == 200:
                return {"output": _output(answer), "usage": answer.get("usage")}
            error = answer.get("error") or {}
            away, tries = status in (0, 429, 503), tries + (status >= 500 and status != 503)
            hopeless = status in (401, 403) or error.get("code") in ("insufficient_quota", "model_not_found")
            if hopeless or (away and time.monotonic() > gives_up):
                self._halted = error.get("message") or f"The gateway answered with status {status}."
            elif not away and (status < 500 or tries >= MOST_TRIES):
                return {"error": error.get("message") or f"Status {status}"}
            else:
                time.sleep(min(pause, 60))
        raise Halt

    def _run(self, prompt: Prompt) -> None:
        with suppress(Halt):
            result = dict({"line": prompt.line, "id": prompt.id}, **self._ask(prompt))
            if prompt.expected is not None:
                result["correct"] = prompt.expected.casefold() in str(result.get("output", "")).casefold()
            with self._lock, open(self._path, "a", encoding="ascii") as file:
                for stream in (file, sys.stdout):
                    print(json.dumps(result), file=stream, flush=True)
                self._results[prompt.line] = result

    def _resume(self) -> None:
        """After a preemption. The results are printed again, so that the last attempt's log has them all."""
        with suppress(FileNotFoundError), open(self._path, "r+b") as file:
            whole = file.read().rpartition(b"\n")
            file.truncate(len(whole[0] + whole[1]))
            for line in whole[0].decode().splitlines():
                result = json.loads(line)
                self._results[result["line"]] = result
                print(line)

    def run(self, prompts: List[Prompt]) -> str:
        """Returns why it stopped early, if it did."""
        self._resume()
        with ThreadPoolExecutor(self._order["concurrency"]) as threads:
            list(threads.map(self._run, [prompt for prompt in prompts if prompt.line not in self._results]))
        results = list(self._results.values())
        summary = {
            "prompts": len(prompts),
            "answered": sum("output" in result for result in results),
            "failed": sum("error" in result for result in results),
            "scored": sum("correct" in result for result in results),
            "correct": sum(result.get("correct", False) for result in results),
            "tokens": sum((result.get("usage") or {}).get("total_tokens", 0) for result in results),
            "results": self._path,
        }
        print(json.dumps({"summary": summary}), flush=True)
        return self._halted or ("" if summary["answered"] else "No prompt was answered.")


def main(text: str) -> None:
    order = json.loads(text)
    try:
        if order["path"]:
            with open(order["path"], "rb") as file:
                data = file.read()
        else:
            data = zlib.decompress(base64.b64decode(order["prompts"]))
        prompts = list(read_prompts(data, order["embeds"]))
    except (OSError, ValueError) as error:
        sys.exit(f"The prompts can't be read. {error}")
    sys.exit(Evaluation(order).run(prompts) or 0)
