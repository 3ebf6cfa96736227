import pytest

from federation.catalogue import CARDS, recognise


@pytest.mark.parametrize(
    ("name", "card", "memory"),
    [
        ("nvidia_h100_80gb_hbm3", "h100-sxm", 80),
        ("NVIDIA H100 PCIe", "h100-pcie", 80),
        ("h100nvl", "h100-nvl", 94),
        ("h100_94gb", "h100-nvl", 94),
        ("a100-sxm4-80gb", "a100-80gb", 80),
        ("A100_80", "a100-80gb", 80),
        ("a10080gb", "a100-80gb", 80),
        ("nvidia_a100_80gb_pcie", "a100-pcie-80gb", 80),
        ("tesla_v100", "v100-16gb", 16),
        ("tesla_v100-sxm2-32gb", "v100-32gb", 32),
        ("tesla_v100s-pcie-32gb", "v100s", 32),
        ("Tesla T4", "t4", 16),
        ("nvidia_a10g", "a10g", 24),
        ("rtxa6000", "rtx-a6000", 48),
        ("nvidia_gh200_480gb", "gh200-96gb", 96),
        ("nvidia_gh200_144g_hbm3e", "gh200-144gb", 144),
        ("nvidia_b300_sxm6_ac", "b300", 269),
        ("nvidia_rtx_pro_6000_blackwell_server_edition", "rtx-pro-6000", 96),
        ("nvidia_rtx_6000_ada_generation", "rtx-6000-ada", 48),
        ("mi250x", "mi250x", 64),
        ("amd_instinct_mi250x_/_mi250", "mi250", 64),
        ("amd_instinct_mi300x_oam", "mi300x", 192),
        ("a100_3g.20gb", "a100-3g.20gb", 20),
        ("nvidia_a100_3g.39gb", "a100-3g.39gb", 39),
        ("nvidia_h100_80gb_hbm3_1g.10gb", "h100-1g.10gb", 10),
        ("h200_mig_1g.18gb+me", "h200-1g.18gb", 18),
        ("2g.20gb", "2g.20gb", 20),
    ],
)
def test_a_sites_spelling_leads_to_its_card(name, card, memory):
    found = recognise(name)
    assert (found.name, found.memory_gb) == (card, memory)
    assert recognise(found.name) == found


@pytest.mark.parametrize(
    "name",
    [
        *("", "gpu", "gen", "rtx30", "rtx_a4000", "a1000", "a2000", "quadro_rtx_6000", "mi300"),
        *("a100_64gb", "a100_mig", "a100_1g", "grid_a100-10c", "l40s-12q", "mi300x_cpx"),
        *("l40s_1g.10gb", "a100_7g.141gb", "3g.999gb", "a100_or_h100"),
    ],
)
def test_a_lookalike_or_a_part_of_unknown_size_is_not_guessed_at(name):
    assert recognise(name) is None


def test_every_card_is_found_by_its_name_and_a_bare_family_gets_its_least_memory():
    for card in CARDS.values():
        assert recognise(card.name) == card
        assert recognise(card.family).family == card.family
        assert recognise(card.family).memory_gb <= card.memory_gb
        for profile in card.mig_profiles:
            assert recognise(f"{card.family}_{profile}").memory_gb <= card.memory_gb


def test_a_slice_is_not_of_its_cards_family_and_a_nameless_one_promises_the_least():
    assert (recognise("h100_3g.40gb").family, recognise("h100_3g.40gb").island) == ("h100-mig", 1)
    assert "fp8" in recognise("h100_3g.40gb").precisions
    assert "fp8" not in recognise("3g.40gb").precisions
    assert recognise("3g.40gb").compute_capability == "8.0"
