import pytest

from federation.catalogue import Card, recognise
from inference.sizing.anatomy import Illegible, read_config
from inference.sizing.fit import Hardware, fit, kv_cache
from inference.sizing.gguf import read_gguf
from tests.support import configs
from tests.support.hub import gguf_head


def groups(config, *names, context=8192, concurrency=4, per_node=8):
    fleet = [Hardware("hq", name, recognise(name), per_node) for name in names]
    return [(o.gpus, o.gpu_model) for o in fit(read_config(config), context, concurrency, fleet).options]


@pytest.mark.parametrize(("config", "stated"), configs.PARAMETERS)
def test_parameters_come_within_a_hundredth_of_what_the_makers_state(config, stated):
    assert read_config(config).parameters == pytest.approx(stated, rel=0.01)


def test_the_kv_cache_follows_grouped_and_latent_attention():
    assert kv_cache(read_config(configs.LLAMA_8B), 1) == 128 * 1024
    assert kv_cache(read_config(configs.QWEN3_30B), 1) == 96 * 1024  # its heads are wider than hidden / heads
    assert kv_cache(read_config(configs.DEEPSEEK_V3), 1) == 61 * 576 * 2


def test_weights_follow_quantization_nesting_and_the_files():
    def gigabytes(config, files=0):
        return read_config(config, files).weight_bytes / 1e9

    assert gigabytes(configs.LLAMA_8B) == pytest.approx(16.06, abs=0.01)
    assert gigabytes(configs.LLAMA_8B | {"quantization_config": {"bits": 4}}) == pytest.approx(5.8, abs=0.1)
    eight = {"config_groups": {"group_0": {"weights": {"num_bits": 8}}}}
    nested = {"text_config": configs.LLAMA_8B, "hidden_size": 1, "quantization_config": eight}
    assert gigabytes(nested) == pytest.approx(9.1, abs=0.1)
    assert gigabytes(configs.LLAMA_8B, 20 * 10**9) == 20
    assert gigabytes(configs.LLAMA_8B | {"torch_dtype": "float32"}, 32 * 10**9) == 16


def test_the_smallest_group_of_each_card_is_chosen_and_the_fewest_gpus_come_first():
    assert groups(configs.LLAMA_8B, "h100", "t4", "l40s") == [(1, "l40s"), (1, "h100"), (2, "t4")]
    assert groups(configs.LLAMA_70B, "l40s", "h100", "mi300x") == [(1, "mi300x"), (4, "l40s"), (4, "h100")]
    assert groups(configs.LLAMA_70B, "h100", concurrency=64) == [(8, "h100")]
    assert groups(configs.LLAMA_70B, "h100", per_node=3) == []  # three would hold it, but not its 64 heads
    assert groups(configs.DEEPSEEK_V3, "h100", "h200") == [(8, "h200")]


def test_a_mig_slice_is_used_alone_or_not_at_all():
    assert groups(configs.SMOLLM2, "a100", "a100_1g.5gb") == [(1, "a100_1g.5gb"), (1, "a100")]
    assert groups(configs.LLAMA_8B, "a100_3g.20gb", "h100_3g.40gb") == [(1, "h100_3g.40gb")]


def test_the_arithmetic_is_shown():
    fleet = [Hardware("hq", "h100", recognise("h100"), 8), Hardware("hq", "odd", Card(name="odd"), 8)]
    assert fit(read_config(configs.LLAMA_405B), 8192, 4, fleet).arithmetic == (
        "Weights: 811.7 GB, for 405.85 billion parameters of 16 bits.",
        "KV cache: 126 layers x 8 KV heads x 256 values x 2 bytes x 8,192 tokens x 4 requests = 16.9 GB.",
        "Overhead: 1.0 GB on each GPU, and 3% of the weights.",
        "odd: its memory is unknown until staff describe it.",
        "8 x h100 is too small: 107.6 GB on each, and 90% of 80 GB is 72.0 GB. No larger group is possible.",
    )


@pytest.mark.parametrize(
    "change", [{"hidden_size": None}, {"num_hidden_layers": "30"}, {"head_dim": -1}, {"vocab_size": 10**30}]
)
def test_a_config_that_makes_no_sense_names_its_key(change):
    with pytest.raises(Illegible, match=next(iter(change))):
        read_config(configs.SMOLLM2 | change)


def test_a_gguf_file_is_sized_from_its_first_bytes():
    heads = {"attention.head_count": 32, "attention.head_count_kv": 8}
    head = gguf_head(block_count=32, embedding_length=4096, context_length=4096, **heads)
    anatomy = read_gguf(head, 5 * 10**9)
    assert (anatomy.weight_bytes, kv_cache(anatomy, 1), anatomy.default_context) == (5e9, 128 * 1024, 4096)
    for broken in (head[:60], b"GGUF", b"<html>"):
        with pytest.raises(Illegible):
            read_gguf(broken, 1)
