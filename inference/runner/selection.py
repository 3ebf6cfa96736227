"""Which of a source's files an engine needs. Never code or pickles, which could run as the account."""

import re
from typing import List, NamedTuple, Sequence

from inference.runner.hub import File
from inference.runner.plan import Failure, Weights

PART = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")
# Configs, tokenizers and chat templates. Sentence Transformers keeps its pooling in numbered folders.
DESCRIBING = re.compile(r"(\d+_\w+/)?[^/]+\.(json|jinja|model|tiktoken)|(merges|vocab)\.txt")
TENSORS = re.compile(r"(\d+_\w+/)?[^/]+\.safetensors")


class Selection(NamedTuple):
    files: List[File]
    gguf: str  # the file to load, or nothing if that is the whole folder
    convert: bool = False

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


def select(weights: Weights, files: Sequence[File]) -> Selection:
    ggufs = sorted(file for file in files if file.path.endswith(".gguf"))
    if weights.file:
        if weights.file not in [file.path for file in ggufs]:
            raise Failure(f"{weights.source} has no GGUF file {weights.file}. {_offer(ggufs)}")
        return _with_parts(weights.file, ggufs)
    models = [file for file in ggufs if "mmproj" not in file.path]
    if weights.gguf and len({PART.sub("", file.path) for file in models}) == 1:
        return _with_parts(models[0].path, ggufs)

    tensors = [file for file in files if TENSORS.fullmatch(file.path)]
    # Mistral's repositories hold the same weights a second time, in a form of their own.
    tensors = [file for file in tensors if not file.path.startswith("consolidated")] or tensors
    if not tensors:
        raise Failure(f"{weights.source} has no safetensors files. {_offer(models)}")
    return Selection(
        [*(file for file in files if DESCRIBING.fullmatch(file.path)), *tensors], "", weights.gguf
    )


def _with_parts(path: str, ggufs: Sequence[File]) -> Selection:
    parts = [file for file in ggufs if PART.sub(r"/\1", file.path) == PART.sub(r"/\1", path)]
    return Selection(parts, parts[0].path)


def _offer(ggufs: Sequence[File]) -> str:
    if not ggufs:
        return "Choose another source."
    return f"Give the model one of these as its file: {', '.join(file.path for file in ggufs[:8])}."
