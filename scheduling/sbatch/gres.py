"""The values of --gres, --gpus and their relatives."""

import re
from dataclasses import dataclass

from scheduling.sbatch.spec import ScriptError
from scheduling.sbatch.values import parse_number

_COUNT = re.compile(r"[0-9]+[kmgtp]?b?", re.IGNORECASE)
_NAME = re.compile(r"\w[\w.+-]{0,63}", re.ASCII)


@dataclass(frozen=True, slots=True)
class Gpus:
    count: int
    model: str = ""


def parse_gpus(text: str) -> Gpus:
    """`[model:]count`, or a list of them in which the last one wins."""
    requests = [_one_request(item) for item in text.split(",")]
    if len({request.model for request in requests}) > 1:
        raise ScriptError("A workload runs on one GPU model. Name one, the same way each time.")
    return requests[-1]


def _one_request(text: str) -> Gpus:
    model, colon, count = text.rpartition(":")
    if not colon and not _COUNT.fullmatch(text) and not re.fullmatch(r"[0-9.+-]*", text):
        model, count = text, "1"
    if (model or colon) and (not _NAME.fullmatch(model) or model.lower() == "gpu"):
        raise ScriptError("Give a number of GPUs with or without a model, such as 4 or h100:4.")
    return Gpus(parse_number(count, least=0), model.lower())


def parse_gres(text: str) -> tuple[Gpus | None, list[str]]:
    """The GPUs on each node, and the other resources as written."""
    gpus: list[str] = []
    others: list[str] = []
    if text.lower() == "none":
        return None, []
    for item in text.split(","):
        item = re.sub(r"^gres[:/]", "", item)
        name, *rest = parts = item.split(":")
        misspelt = name != "gpu" and name.lower() in ("gpu", "gpus", "gres", "help")
        if misspelt or name.isdigit() or len(rest) > 2 or not all(map(_NAME.fullmatch, parts)):
            raise ScriptError("Give name[:model][:count], such as gpu:4 or gpu:h100:4.")
        if name in ("mps", "shard"):
            raise ScriptError("Moorage counts whole GPUs, and can't meter a part of one. Ask for gpu:1.")
        if name == "gpu":
            gpus.append(":".join(rest) or "1")
        else:
            others.append(item)
    return (parse_gpus(",".join(gpus)) if gpus else None), others


def parse_tres_per_task(text: str) -> list[tuple[str, str]]:
    """The older options, with their values, that say the same thing."""
    options = []
    for item in text.split(","):
        match = re.fullmatch(r"cpu[=:](.+)|gres[/:]gpu[=:](.+)", item)
        if not match:
            raise ScriptError("Give cpu=N, gres/gpu=N or gres/gpu:MODEL=N, and use --gres for the rest.")
        options.append(
            ("cpus-per-task", match[1]) if match[1] else ("gpus-per-task", match[2].replace("=", ":"))
        )
    return options
