import array
import mmap
import random
import subprocess
import sys
from collections import Counter, OrderedDict, defaultdict, deque

import numpy as np
import pytest

from benchmarks.handoff_rig import CHECKOUT
from moorage_handoff import Handoff, HandoffError


def test_plain_data_keeps_its_types(carry):
    values = {
        "numbers": [2**100, -0.0, float("inf"), 0.1, True, None, 1j, range(1, 9, 2)],
        (1, "key"): ("tuple", {3: b"bytes"}, {1, 2}, frozenset("a"), "\ud800é", b"", bytearray()),
        "ordered": OrderedDict(b=1, a=2),
        "counter": Counter("moorage"),
        "default": defaultdict(list, a=[1]),
        "deque": deque([1, 2], maxlen=5),
        "array": array.array("d", [1.5]),
        "grown": bytearray(b"longer"),
        "numpy": [np.float32(0.1), np.float64(0.1), np.int8(3), np.bool_(True)],
    }
    loaded = {"stale": 1, "grown": bytearray(1)}
    carry({"values": values}, {"values": loaded})
    assert repr(loaded) == repr(values)


@pytest.mark.parametrize(
    "make",
    [
        lambda: bytearray(4096),
        lambda: array.array("f", bytes(4096)),
        lambda: mmap.mmap(-1, 4096),
        lambda: memoryview(bytearray(4096)).cast("d"),
    ],
)
def test_buffers_are_filled_in_place(carry, make):
    source, destination = make(), make()
    memoryview(source).cast("B")[:] = random.randbytes(4096)
    carry({"buffer": source}, {"buffer": destination})
    assert bytes(destination) == bytes(source)


@pytest.mark.parametrize(
    "shape",
    [
        lambda a: a,
        lambda a: a.transpose(1, 2, 0),
        lambda a: a[:, ::2, ::-1],
        lambda a: a[:0],
        lambda a: a[0, 0, 1:2].reshape(()),
        lambda a: a.astype(">f2"),
        lambda a: a.astype("datetime64[s]"),
        lambda a: a.astype([("x", "i1"), ("y", "f8", (2,))]),
    ],
)
def test_arrays_of_any_layout_arrive(carry, shape):
    source, destination = shape(np.arange(60).reshape(3, 4, 5)), shape(np.zeros((3, 4, 5), int))
    made = {}
    carry({"array": source, "made": {"later": source.copy("K")}}, {"array": destination, "made": made})
    for arrived in (destination, made["later"]):
        assert (arrived.dtype, arrived.shape, arrived.tobytes()) == (
            source.dtype,
            source.shape,
            source.tobytes(),
        )
    assert made["later"].flags.f_contiguous == source.copy("K").flags.f_contiguous


def test_values_share_memory_as_they_did_in_the_source(carry):
    one, other, zeros, empty = np.ones(3), np.full(3, 2.0), np.zeros(3), []
    loaded = {"apart": [zeros, zeros], "tied": [np.zeros(3), np.zeros(3)], "lists": [empty, empty]}
    carry({"all": {"apart": [one.copy(), other], "tied": [one, one], "lists": [[1], [2]]}}, {"all": loaded})
    assert [list(item) for item in loaded["apart"]] == [[1] * 3, [2] * 3]
    assert loaded["apart"][0] is zeros
    assert loaded["tied"][0] is loaded["tied"][1]
    assert loaded["lists"] == [[1], [2]]


def test_generators_go_on_where_they_were(carry):
    def generators(seed):
        nested = [np.random.Generator(np.random.MT19937(seed)), np.random.RandomState(seed)]
        return {"plain": random.Random(seed), "numpy": np.random.default_rng(seed), "nested": nested}

    def draw(own):
        return [each.random() for each in (own["plain"], own["numpy"], *own["nested"], random, np.random)]

    source, destination, expected = generators(1), generators(2), []
    carry(source, destination, between=lambda: expected.extend(draw(source)))
    assert draw(destination) == expected


@pytest.mark.parametrize(
    ("destination", "error"),
    [
        ({"other": np.zeros(2)}, "made of weights, but this program registered other"),
        ({"weights": np.zeros(3)}, r"weights is '<f8' of shape \(2,\) in the state"),
        ({"weights": {}}, "weights is of another kind"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(carry, destination, error):
    with pytest.raises(HandoffError, match=error):
        carry({"weights": np.zeros(2)}, destination)


def test_what_cannot_be_handed_off_is_named_at_once():
    with pytest.raises(HandoffError, match="epoch can't be changed in place"):
        Handoff(epoch=0)
    with pytest.raises(HandoffError, match=r"things\['odd'\] is a object"):
        Handoff(things={"odd": object()}).restore()


def test_outside_moorage_it_only_counts():
    assert list(Handoff(rank=[], self={}).steps(3)) == [0, 1, 2]
    handoff = Handoff()
    assert handoff.restore() == 0
    handoff.boundary()
    assert handoff.step == 1


def test_it_needs_only_the_standard_library_and_no_pickle():
    program = "import sys, moorage_handoff; assert 'pickle' not in sys.modules"
    subprocess.run([sys.executable, "-S", "-c", program], cwd=CHECKOUT, check=True)
