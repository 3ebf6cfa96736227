"""The figures of some public models' config.json, with the parameters that their makers state."""


def _llama(hidden, inner, layers, heads, kv_heads, vocabulary, longest, *, tied=False, **more):
    return {
        "model_type": "llama",
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
        "max_position_embeddings": longest,
        "tie_word_embeddings": tied,
        "torch_dtype": "bfloat16",
    } | more


SMOLLM2 = _llama(576, 1536, 30, 9, 3, 49152, 8192, tied=True)
LLAMA_8B = _llama(4096, 14336, 32, 32, 8, 128256, 8192)
LLAMA_70B = _llama(8192, 28672, 80, 64, 8, 128256, 8192)
LLAMA_405B = _llama(16384, 53248, 126, 128, 8, 128256, 131072)
MIXTRAL = _llama(4096, 14336, 32, 32, 8, 32000, 32768, model_type="mixtral", num_local_experts=8)
QWEN3_30B = _llama(
    2048, 6144, 48, 32, 4, 151936, 40960, head_dim=128, num_experts=128, moe_intermediate_size=768
)
DEEPSEEK_V3 = _llama(7168, 18432, 61, 128, 128, 129280, 163840) | {
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "moe_intermediate_size": 2048,
    "first_k_dense_replace": 3,
    "kv_lora_rank": 512,
    "q_lora_rank": 1536,
    "qk_rope_head_dim": 64,
    "qk_nope_head_dim": 128,
    "v_head_dim": 128,
    "quantization_config": {"quant_method": "fp8"},
}
GPT2 = {
    "model_type": "gpt2",
    "n_embd": 768,
    "n_head": 12,
    "n_layer": 12,
    "n_positions": 1024,
    "vocab_size": 50257,
}

PARAMETERS = [
    (SMOLLM2, 135e6),
    (LLAMA_8B, 8.03e9),
    (LLAMA_70B, 70.6e9),
    (LLAMA_405B, 405e9),
    (MIXTRAL, 46.7e9),
    (QWEN3_30B, 30.5e9),
    (DEEPSEEK_V3, 671e9),
    (GPT2, 124e6),
]
