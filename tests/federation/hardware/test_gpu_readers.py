"""Every figure here was looked up in its recording."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from federation.hardware.gpus.formats import read_gpus
from federation.hardware.gpus.tying import cards_by_slurm_index, held_part
from federation.hardware.gpus.values import NoReading
from federation.hardware.records import GpuReading
from tests.support.exporter import dcgm

FOLDER = Path(__file__).resolve().parents[4] / "shared/data/gpu"
recorded = pytest.mark.skipif(not FOLDER.is_dir(), reason="../shared/data/gpu is absent")
MI100 = "Arcturus GL-XL [Instinct MI100]"

# Of the first card: model, utilisation, memory used and in all, watts, degrees, and uncorrected errors.
FILES = {
    "metrics-t4.prom": ("Tesla T4", 0, 0, 15109, 8.969, 25, None),
    "readme-sample.prom": ("", None, None, None, None, None, None),
    "a100-sxm4-v12.xml": ("NVIDIA A100-SXM4-80GB", None, 50, 81920, 67.03, 27, 0),
    "a10g.xml": ("NVIDIA A10G", 0, 22, 23028, 25.58, 17, 0),
    "gtx-1070-ti.xml": ("GeForce GTX 1070 Ti", 0, 42, 4096, None, 39, None),
    "quadro-p400.xml": ("Quadro P400", 0, 0, 1998, None, 33, None),
    "rtx-3080-v12.xml": ("NVIDIA GeForce RTX 3080", 0, 1128, 10240, 22.78, 31, None),
    "rtx-3080-v13.xml": ("NVIDIA GeForce RTX 3080", 65, 9184, 10240, 139.62, 27, None),
    "rtx-4000-sff-ada-v13.xml": ("NVIDIA RTX 4000 SFF Ada Generation", 0, 3534, 20475, 8.81, 38, None),
    "tesla-t4.xml": ("Tesla T4", 0, 1032, 15360, 26.78, 40, 0),
    "mi100_rocm571.json": (MI100, 0, 6.5, 32752, 39, 31, None),
    "mi100_rocm602.json": (MI100, 0, 6.4, 32752, 36, 53, None),
    "rx6700xt_rocm430.json": ("", 0, 1547.6, 12272, 6, 45, None),
    "rx6700xt_rocm612.json": ("Navi 22 [Radeon RX 6700/6700 XT / 6800M]", 0, 1499.9, 12272, 6, 45, None),
    "vega-20-WKS-GL-XE.json": ("Radeon Instinct MI50 32GB", 0, 10.3, 32752, 26, 36, None),
}
# Utilisation and memory used, then watts and degrees in the table, the log and the CSV, taken seconds apart.
TRANSCRIPTS = {
    ("h100-80gb-hbm3__590.48.01.txt", "idle"): (0, 0, (69, 69.85, 69.85), (41, 41, 41)),
    ("h100-80gb-hbm3__590.48.01.txt", "load"): (100, 19818, (629, 629.45, 631.95), (59, 59, 59)),
    ("h100-mig__590.48.01.txt", "idle"): (None, 59, (98, 71.27, 71.15), (42, 42, 42)),
    ("h100-mig__590.48.01.txt", "load"): (None, 11125, (432, 432.21, 433.78), (52, 53, 53)),
    ("h200-mig__590.48.01.txt", "idle"): (None, 55, (78, 78.28, 78.28), (28, 28, 28)),
    ("h200-mig__590.48.01.txt", "load"): (None, 16959, (295, 294.94, 295.01), (36, 36, 36)),
    ("h200__590.48.01.txt", "idle"): (0, 0, (77, 77.67, 77.71), (28, 28, 28)),
    ("h200__590.48.01.txt", "load"): (100, 32362, (628, 627.32, 627.4), (52, 52, 52)),
    ("l40s__595.80.txt", "idle"): (100, 0, (242, 183.28, 144.97), (64, 64, 63)),
    ("l40s__595.80.txt", "load"): (9, 1235, (110, 110.24, 110.23), (54, 54, 54)),
}


def recording(name):
    return next(FOLDER.rglob(name)).read_text()


def section(name, title):
    return re.search(rf"^# {re.escape(title)}.*\n.*\n#+\n((?:(?!####).*\n)*)", recording(name), re.M)[1]


@recorded
def test_no_recording_is_left_out():
    names = {path.name for path in FOLDER.rglob("*.*")} - {"SOURCE.md", "default-counters.csv"}
    assert names == {*FILES, *(name for name, _ in TRANSCRIPTS)}


@recorded
@pytest.mark.parametrize("name", FILES)
def test_a_recording_gives_its_figures(name):
    gpu = read_gpus(recording(name))[0]
    memory = gpu.memory_used_mb, gpu.memory_total_mb
    assert (gpu.model, gpu.utilisation, *memory, gpu.watts, gpu.celsius, gpu.ecc_uncorrected) == FILES[name]
    assert (gpu.index, gpu.xid, gpu.emulated) == (0, 0 if name == "metrics-t4.prom" else None, False)
    assert gpu.mig == (("19968 MiB",) * 4 if name.startswith("a100") else ())


@recorded
@pytest.mark.parametrize(("name", "phase"), TRANSCRIPTS)
def test_a_transcripts_table_log_and_csv_give_their_figures(name, phase):
    busy, used, watts, celsius = TRANSCRIPTS[name, phase]
    forms = ("nvidia-smi (default", "query (-q)", "query-gpu (csv")
    gpus = [gpu for form in forms for gpu in read_gpus(section(name, f"{phase} :: {form}"))]
    total = {"h100": 81559, "h200": 143771, "l40s": 46068}[name[:4]]
    assert [(g.utilisation, g.memory_used_mb, g.memory_total_mb) for g in gpus] == [(busy, used, total)] * 3
    assert (tuple(g.watts for g in gpus), tuple(g.celsius for g in gpus)) == (watts, celsius)
    assert [(g.ecc_corrected, g.ecc_uncorrected) for g in gpus[1:]] == [(0, 0)] * 2
    slices = {"h100-mig": 4, "h200-mig": 5}.get(name[:8], 0)
    assert [g.mig and len(g.mig) for g in gpus] == ([slices, slices, None] if slices else [()] * 3)


@recorded
def test_every_card_of_a_node_is_read():
    cards = read_gpus("WARNING: a driver's grumble\n" + recording("mi100_rocm571.json"))
    assert [(gpu.index, gpu.watts) for gpu in cards] == list(enumerate([39, 37, 35, 39, 39, 40]))
    assert [gpu.celsius for gpu in read_gpus(recording("mi100_rocm602.json"))] == [53, 55, 54, 51]


@recorded
def test_the_list_names_the_slices_and_numbers_the_cards():
    name = "h200-mig__590.48.01.txt"
    listed = section(name, "capabilities :: list").replace("GPU 0:", "GPU 3:")
    (gpu,) = read_gpus(listed + section(name, "load :: query (-q)"))
    assert (gpu.index, gpu.watts) == (3, 294.94)
    assert gpu.mig == ("1c.3g.71gb", "2c.3g.71gb", "2g.35gb", "1g.18gb", "1g.18gb")


@recorded
def test_the_exporters_default_counters_give_all_but_ecc():
    metrics = re.findall(r"^(DCGM_\w+)", recording("default-counters.csv"), re.M)
    (gpu,) = read_gpus("".join(f'{metric}{{gpu="0"}} 7\n' for metric in metrics))
    figures = {
        "utilisation": 7,
        "memory_used_mb": 7,
        "memory_total_mb": 21,
        "watts": 7,
        "celsius": 7,
        "xid": 7,
    }
    assert gpu == GpuReading(index=0, mig=(), **figures)


@recorded
@pytest.mark.parametrize(
    ("name", "tags", "expected"),
    [
        ("tesla-t4.xml", ("sram_correctable", "dram_correctable", "dram_uncorrectable"), (4, 2)),
        ("rtx-3080-v13.xml", ("sram_uncorrectable_parity", "sram_uncorrectable_secded"), (None, 4)),
        ("quadro-p400.xml", ("total",), (2, 2)),
    ],
)
def test_ecc_errors_are_summed_in_each_schema(name, tags, expected):
    text = recording(name)
    for tag in tags:
        text = re.sub(f"<{tag}>(0|N/A)<", f"<{tag}>2<", text)
    (gpu,) = read_gpus(text)
    assert (gpu.ecc_corrected, gpu.ecc_uncorrected) == expected


@recorded
@settings(max_examples=150, deadline=None)
@given(st.sampled_from(list(FILES)), st.floats(0, 1), st.integers(0, 3000), st.text(max_size=5))
def test_a_damaged_recording_is_read_or_refused(name, place, length, junk):
    text = recording(name)
    cut = int(place * len(text))
    try:
        assert read_gpus(text[:cut] + junk + text[cut + length :])
    except NoReading as error:
        assert str(error).endswith(".")  # noqa: PT017


def test_dcgms_blanks_are_unknown_and_its_instances_are_one_card():
    assert [gpu.utilisation for gpu in read_gpus(dcgm([None, "NaN", 0, "1e+02"]))] == [None, None, 0, 100]
    assert read_gpus(dcgm([1], labels=',emulated="true"'))[0].emulated
    lines = [
        f'DCGM_FI_{metric}{{gpu="0",GPU_I_PROFILE="{profile}",GPU_I_ID="{instance}"}} {value}'
        for profile, instance, active in (("3g.40gb", 2, 0.8), ("1g.10gb", 9, 0))
        for metric, value in {
            "PROF_GR_ENGINE_ACTIVE": active,
            "DEV_POWER_USAGE": 400,
            "DEV_FB_USED": 5,
        }.items()
    ]
    (gpu,) = read_gpus("\n".join(lines))
    assert (gpu.mig, gpu.utilisation, gpu.watts, gpu.memory_used_mb) == (("3g.40gb", "1g.10gb"), 60, 400, 10)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "<html>Sign in</html>",
        "go_goroutines 8\n",
        "<nvidia_smi_log><gpu>",
        '<!DOCTYPE x [<!ENTITY a "b">]><nvidia_smi_log><gpu><uuid>&a;</uuid></gpu></nvidia_smi_log>',
        '{"card0": {"GPU use (%)": ',
        "index, power.draw [W]\n0\n",
        "index, power.draw [W]\n0, 5 W\n0, 6 W\n",
        'DCGM_FI_DEV_GPU_UTIL{gpu="5000"} 1',
    ],
)
def test_what_is_no_reading_is_refused(text):
    with pytest.raises(NoReading):
        read_gpus(text)


def test_slurm_counts_slices_and_a_shared_card_says_nothing_of_neighbours():
    whole = GpuReading(index=0, utilisation=90, watts=500, mig=())
    sliced = GpuReading(index=1, utilisation=50, memory_used_mb=9, watts=400, mig=("1g.10gb",) * 4)
    order = cards_by_slurm_index([whole, sliced], 5)
    assert (held_part(order, [0]), held_part(order, [1, 2, 3, 4])) == ([whole], [sliced])
    (part,) = held_part(order, [3])
    assert (part.index, part.utilisation, part.memory_used_mb, part.watts) == (1, None, None, 100)
    assert cards_by_slurm_index([whole, sliced], 2) == cards_by_slurm_index([sliced, whole], 5) == []
