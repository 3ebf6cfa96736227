"""From what CRIU sends in each round to the maps and pages that it is given at the destination."""

import os
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from moorage_live.errors import LiveError
from moorage_live.keeper.pagemaps import GAP, IN_PARENT, LATE, LAZY, NOW, PAGE, PRESENT, write_pagemaps
from moorage_live.keeper.protobuf import read_image
from moorage_live.keeper.wire import Refused
from moorage_live.page_server import STRETCH, PageServer
from tests.live.dumping import dump

ANYWHERE = [(0, 2**57)]


class Rounds:
    def __init__(self, criu="4.1.1"):
        self.pages = {}
        self.server = PageServer(SimpleNamespace(send=self._receive), criu)

    def _receive(self, block, address, data):
        self.pages |= {(block, address + at): bytes(data[at : at + PAGE]) for at in range(0, len(data), PAGE)}

    def make(self, processes, **options):
        ours, theirs = socket.socketpair()
        with ThreadPoolExecutor() as pool, theirs, ours, ours.makefile("rb") as incoming:
            known = pool.submit(dump, theirs, processes, **options)
            self.server.serve_round(ours, incoming)
            return known.result()

    def runs(self, areas=ANYWHERE):
        return {name: runs for name, _, runs in self.server.layouts(lambda _: areas)}


def sent(page, count):
    return page * PAGE, bytes(count * PAGE)


def unchanged(page, count):
    return page * PAGE, count


@pytest.fixture
def images(tmp_path):
    (tmp_path / "parent").mkdir()
    return tmp_path


def entries(path):
    return [(run[1][0], run[2][0], run[4][0]) for run in list(read_image(path))[1:]]


@pytest.mark.parametrize("seed", range(5))
def test_the_destination_has_the_last_content_of_just_the_pages_that_the_program_has(images, seed):
    chance, rounds, memory = random.Random(seed), Rounds(), {}
    for _ in range(4):
        written = {page * PAGE: chance.randbytes(PAGE) for page in chance.sample(range(60), 25)}
        memory = {address: page for address, page in memory.items() if chance.random() < 0.8} | written
        rounds.make({301: [(address, written.get(address, 1)) for address in sorted(memory)]})
    ((name, block, runs),) = rounds.server.layouts(lambda _: ANYWHERE)
    write_pagemaps(images, name, block, runs)
    mapped = [at + page * PAGE for at, pages, _ in entries(images / f"{name}.img") for page in range(pages)]
    assert {address: rounds.pages[block, address] for address in mapped} == memory


@pytest.mark.parametrize(
    ("criu", "layout"), [("3.17.1", "IIQQ"), ("4.1", "IIQQ"), ("4.2", "IQQQ"), ("10.0", "IQQQ")]
)
def test_criu_learns_which_processes_the_last_round_had(criu, layout):
    rounds = Rounds(criu)
    assert rounds.make({301: [sent(1, 2)], 302: [sent(1, 2)]}, layout=layout) == []
    assert rounds.make({301: [unchanged(1, 2)], 303: []}, layout=layout) == [301]
    assert rounds.make({302: [sent(3, 1)], 303: []}, layout=layout) == [303]
    assert rounds.runs() == {"pagemap-302": [(GAP, 3), (NOW, 1)], "pagemap-303": []}


def test_a_page_that_the_last_round_lacked_is_never_taken_for_unchanged():
    rounds = Rounds()
    rounds.make({301: [sent(0, 2)]})
    rounds.make({301: [unchanged(0, 1)]})
    with pytest.raises(LiveError, match="had not sent"):
        rounds.make({301: [unchanged(0, 2)]})


def test_only_long_stretches_that_the_pause_found_unchanged_are_loaded_late():
    rounds = Rounds()
    rounds.make({301: [sent(10, 2000)]})
    rounds.make({301: [unchanged(10, 100), sent(110, 400), unchanged(510, 1500)]})
    rounds.make(
        {301: [unchanged(10, 990), sent(1000, 10), unchanged(1010, 90), sent(1100, 1), unchanged(1101, 909)]}
    )
    assert rounds.runs() == {"pagemap-301": [(GAP, 10), (LATE, 990), (NOW, 101), (LATE, 909)]}
    private = [(0, 500 * PAGE), (500 * PAGE, 900 * PAGE), (1900 * PAGE, 3000 * PAGE)]
    assert rounds.runs(private) == {"pagemap-301": [(GAP, 10), (LATE, 490), (LATE, 400), (NOW, 1110)]}


@pytest.mark.parametrize(
    ("options", "name"), [({"flags": PRESENT}, "pagemap-301"), ({"kind": 2}, "pagemap-shmem-301")]
)
def test_what_criu_would_not_defer_is_loaded_at_once(options, name):
    rounds = Rounds()
    rounds.make({301: [sent(0, 1000)]}, **options)
    rounds.make({301: [unchanged(0, 1000)]}, **options)
    assert rounds.runs() == {name: [(NOW, 1000)]}


def test_the_parents_map_adds_up_to_each_pages_position_and_no_stretch_touches_the_next(images):
    rounds, low, high = Rounds(), STRETCH - 300 * PAGE, 0x7FFC_0000_0000
    rounds.make({301: [(low, bytes(301 * PAGE)), (high, bytes(PAGE))]})
    rounds.make({301: [(low, 301), (high, bytes(PAGE))]})
    write_pagemaps(images, *rounds.server.layouts(lambda _: ANYWHERE)[0])
    held = [(low, 300, IN_PARENT | LAZY), (STRETCH, 1, IN_PARENT | LAZY), (high, 1, IN_PARENT)]
    assert entries(images / "pagemap-301.img") == held
    position, places = 0, {}
    for address, pages, flags in entries(images / "parent/pagemap-301.img"):
        assert (flags, pages < 2**31) == (PRESENT | LAZY * (address in (low, STRETCH)), True)
        places[address], position = position, position + pages * PAGE
    written = {places[address] + page * PAGE for address, pages, _ in held for page in range(pages)}
    assert written == {position for _, position in rounds.pages}
    assert places[STRETCH] > places[low] + 300 * PAGE


@pytest.mark.parametrize(
    ("name", "number", "runs"),
    [
        ("core-301", 1, []),
        ("../pagemap-301", 1, []),
        ("pagemap-301", -1, []),
        ("pagemap-301", 1, [(NOW, 0)]),
        ("pagemap-301", 1, [(GAP, -5)]),
        ("pagemap-301", 1, [(LATE, 2**19)]),
        ("pagemap-301", 1, [(GAP, 2**30)] * 2**16),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_keeper_writes_no_map_that_criu_could_misread(images, name, number, runs):
    with pytest.raises(Refused):
        write_pagemaps(images, name, number, runs)
    assert (os.listdir(images), os.listdir(images / "parent")) == (["parent"], [])
