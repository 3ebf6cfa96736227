"""What a model's config.json says about its size."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

DEFAULT_CONTEXT = 8192
LARGEST_FIGURE = 10**8
NESTS = ("text_config", "llm_config", "language_config")
# Their feed-forward blocks have two matrices. Nearly all later ones have a gate as a third.
UNGATED = frozenset(
    {
        *("bert", "bloom", "distilbert", "falcon", "gpt2", "gpt_bigcode", "gpt_neox", "gptj", "mpnet"),
        *("mpt", "nemotron", "opt", "phi", "roberta", "starcoder2", "xlm-roberta"),
    }
)
BITS_BY_METHOD = {"fp8": 8, "fbgemm_fp8": 8, "mxfp4": 4}


class Illegible(ValueError):
    """The config doesn't say what it has to."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Anatomy:
    parameters: int  # 0 where only the files' size is known
    weight_bytes: int  # as an engine holds them
    layers: int
    heads: int
    kv_heads: int
    kv_width: int  # the values that one KV head keeps for one token, in one layer
    longest: int = 0  # the context that it was made for; 0 if it doesn't say
    file_bytes: int = 0  # of the files to fetch; 0 if unknown

    @property
    def default_context(self) -> int:
        return max(16, min(self.longest or DEFAULT_CONTEXT, DEFAULT_CONTEXT))


def figure(config: Mapping[str, Any], *names: str, default: int | None = None) -> int:
    """The first of these that is set."""
    for name in names:
        value = config.get(name)
        if isinstance(value, list) and value and all(type(each) is int for each in value):
            value = max(value)  # it differs from layer to layer
        if value is None or value == 0:
            continue
        if type(value) is not int or not 0 < value <= LARGEST_FIGURE:
            raise Illegible(f"its {name} is not a whole number from 1 to {LARGEST_FIGURE:,}")
        return value
    if default is None:
        raise Illegible(f"it has no {names[0]}")
    return default


def _attention(config: Mapping[str, Any], hidden: int, heads: int) -> tuple[int, int, int]:
    """The parameters of one layer's attention, its KV heads, and their width."""
    if rank := figure(config, "kv_lora_rank", default=0):
        # Latent attention keeps one compressed vector for all the heads.
        rope, plain = figure(config, "qk_rope_head_dim"), figure(config, "qk_nope_head_dim")
        value, query_rank = figure(config, "v_head_dim"), figure(config, "q_lora_rank", default=0)
        queries = heads * (rope + plain)
        query = query_rank * (hidden + queries) if query_rank else hidden * queries
        rest = hidden * (rank + rope) + rank * heads * (plain + value) + heads * value * hidden
        return query + rest, 1, rank + rope
    single = config.get("multi_query") and not config.get("new_decoder_architecture")
    kv_heads = 1 if single else figure(config, "num_key_value_heads", "num_kv_heads", default=heads)
    size = figure(config, "head_dim", default=max(1, hidden // heads))
    return 2 * hidden * size * (heads + kv_heads), kv_heads, 2 * size


def _feed_forward(config: Mapping[str, Any], hidden: int, layers: int) -> int:
    """Of all the layers. Every expert is held in memory, however few a token uses."""
    inner = figure(config, "intermediate_size", "ffn_dim", "n_inner", "hidden_dim", default=4 * hidden)
    for_each_unit = hidden * (2 if str(config.get("model_type")) in UNGATED else 3)
    experts = figure(config, "num_local_experts", "num_experts", "n_routed_experts", default=0)
    if not experts:
        return layers * inner * for_each_unit
    narrow = figure(config, "moe_intermediate_size", default=inner)
    shared = figure(config, "n_shared_experts", default=0) * narrow
    shared += figure(config, "shared_expert_intermediate_size", default=0)
    dense = min(layers, figure(config, "first_k_dense_replace", default=0))
    sparse = (experts * narrow + shared) * for_each_unit + experts * hidden
    return dense * inner * for_each_unit + (layers - dense) * sparse


def _quantized_bits(config: Mapping[str, Any]) -> float:
    """For each parameter, or 0. Below 8 bits, the scales and zero points of each group count too."""
    scheme = config.get("quantization_config")
    if not isinstance(scheme, dict):
        return 0
    groups = scheme.get("config_groups")
    stated = (
        [g.get("weights") for g in groups.values() if isinstance(g, dict)] if type(groups) is dict else []
    )
    bits = (
        figure(scheme, "bits", "w_bit", default=0)
        or max((figure(each, "num_bits", default=0) for each in stated if isinstance(each, dict)), default=0)
        or (4 if scheme.get("load_in_4bit") else 8 if scheme.get("load_in_8bit") else 0)
        or BITS_BY_METHOD.get(str(scheme.get("quant_method")), 0)
    )
    return bits + 0.25 if 0 < bits < 8 else bits


def read_config(whole: object, file_bytes: int = 0) -> Anatomy:
    """The files' size, where it is known, counts for more than the estimate."""
    if not isinstance(whole, dict):
        raise Illegible("it is not a JSON object")
    nested: dict[str, Any] = next((whole[name] for name in NESTS if isinstance(whole.get(name), dict)), {})
    config = whole | nested
    hidden = figure(config, "hidden_size", "n_embd", "d_model", "dim")
    layers = figure(config, "num_hidden_layers", "n_layer", "n_layers", "num_layers")
    heads = figure(config, "num_attention_heads", "n_head", "n_heads", "num_heads")
    attention, kv_heads, kv_width = _attention(config, hidden, heads)
    tied = config.get("tie_word_embeddings", True)  # the default of transformers, which omits defaults
    tables = figure(config, "vocab_size", default=0) * hidden * (1 if tied else 2)
    body = layers * attention + _feed_forward(config, hidden, layers)

    bits = _quantized_bits(config)
    # Both engines narrow 32-bit weights to 16 bits.
    narrowed = not bits and (config.get("dtype") or config.get("torch_dtype")) == "float32"
    estimate = int(body * (bits or 16) / 8) + 2 * tables
    return Anatomy(
        parameters=body + tables,
        weight_bytes=file_bytes // (2 if narrowed else 1) or estimate,
        layers=layers,
        heads=heads,
        kv_heads=kv_heads,
        kv_width=kv_width,
        longest=figure(config, "max_position_embeddings", "n_positions", "max_seq_len", default=0),
        file_bytes=file_bytes,
    )
