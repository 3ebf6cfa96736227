"""The sandbox's stand-in for llama.cpp's convert_hf_to_gguf.py, which needs PyTorch.

It takes only Llama-type models with a byte-level tokenizer. It stores them in 8 bits, for speed on a CPU.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from portal.sandbox.errors import SandboxError

STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
# llama.cpp's names for the ways of splitting text, by the steps that tokenizer.json lists.
PRE_TOKENIZERS = {("ByteLevel",): "gpt-2", ("Digits", "ByteLevel"): "smollm"}


def convert(folder: Path, target: Path) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    if config.get("model_type") != "llama" or config.get("rope_scaling"):
        raise _beyond(f"a model of type {config.get('model_type')!r}, or one with scaled positions")
    heads = config["num_attention_heads"]
    kv_heads = config.get("num_key_value_heads") or heads
    head_size = config.get("head_dim") or config["hidden_size"] // heads

    writer = gguf.GGUFWriter(target, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config.get("rope_theta", 10000))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _add_tokenizer(writer, folder, config["vocab_size"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, values in _tensors(folder):
        if name.endswith("inv_freq"):
            continue
        if not (stored := names.get_name(name, try_suffixes=(".weight", ".bias"))):
            raise _beyond(f"the tensor {name}")
        if ".q_proj." in name or ".k_proj." in name:
            # Transformers rotates a head's two halves against each other, and llama.cpp neighbouring rows.
            values = (
                values.reshape(-1, 2, head_size // 2, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
            )
        fits_blocks = values.ndim == 2 and values.shape[1] % 32 == 0
        kind = gguf.GGMLQuantizationType.Q8_0 if fits_blocks else gguf.GGMLQuantizationType.F32
        writer.add_tensor(stored, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    splitter = tokenizer["pre_tokenizer"] or {"type": None}
    steps = tuple(step["type"] for step in splitter.get("pretokenizers", [splitter]))
    if tokenizer["model"]["type"] != "BPE" or steps not in PRE_TOKENIZERS:
        raise _beyond("this model's tokenizer")
    tokens = {number: (text, gguf.TokenType.NORMAL) for text, number in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    rows = [tokens.get(number, (f"[PAD{number}]", gguf.TokenType.UNUSED)) for number in range(size)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(PRE_TOKENIZERS[steps])
    writer.add_token_list([text for text, _ in rows])
    writer.add_token_types([kind for _, kind in rows])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def _tensors(folder: Path) -> Iterator[tuple[str, "np.ndarray[Any, Any]"]]:
    for path in sorted(folder.glob("*.safetensors")):
        data = np.memmap(path, mode="r")
        start = 8 + int.from_bytes(data[:8].tobytes(), "little")
        for name, about in json.loads(data[8:start].tobytes()).items():
            if name == "__metadata__":
                continue
            if about["dtype"] not in STORED_AS:
                raise _beyond(f"tensors of type {about['dtype']}")
            first, end = about["data_offsets"]
            values = np.frombuffer(data[start + first : start + end], STORED_AS[about["dtype"]])
            if about["dtype"] == "BF16":  # the upper half of a float32
                values = (values.astype("<u4") << 16).view("<f4")
            yield name, values.astype(np.float32).reshape(about["shape"])


def _beyond(what: str) -> SandboxError:
    return SandboxError(f"The sandbox can't convert {what}. Choose a source that has a GGUF file.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="convert_hf_to_gguf.py", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--outfile", type=Path, required=True)
    given = parser.parse_args()
    try:
        convert(given.folder, given.outfile)
    except (SandboxError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
