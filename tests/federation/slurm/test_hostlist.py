import random
import time

import pytest

from federation.slurm.hostlist import MAX_NAMES, compress, expand


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("gpu1", "gpu1"),
        ("gpu[08-10],login", "gpu08 gpu09 gpu10 login"),
        ("n[9-11,1]", "n9 n10 n11 n1"),
        ("r[1-2]n[01,03]", "r1n01 r1n03 r2n01 r2n03"),
        ("c1-[5-6].ib", "c1-5.ib c1-6.ib"),
        ("[1-2]", "1 2"),
        (" a b,\nc[1] ", "a b c1"),
        ("", ""),
        ("(null)", ""),
        ("None assigned", ""),
    ],
)
def test_a_list_expands_in_order(text, names):
    assert expand(text) == tuple(names.split())


@pytest.mark.parametrize(
    "text",
    ["n[", "n]", "n[]", "n[1", "n[1,]", "n[3-1]", "n[1-2-3]", "n[a]", "n[[1]]", "n[-1]", "/etc/hosts", "a;b"],
)
def test_a_malformed_list_is_refused(text):
    with pytest.raises(ValueError, match="write it like"):
        expand(text)


def test_the_cap_counts_the_whole_list():
    assert len(expand(f"n[1-{MAX_NAMES}]")) == MAX_NAMES
    with pytest.raises(ValueError, match="more than 100,000"):
        expand(f"n[1-{MAX_NAMES}],login")


@pytest.mark.parametrize(
    "text",
    ["n[1-999999999999999999]", "a[1-999]b[1-999]c[1-999]", "x" * 99_999 + "[1-99999]", "[1" * 99_999],
    ids=["one range", "a product", "long names", "open brackets"],
)
def test_a_huge_list_is_refused_without_being_built(text):
    began = time.process_time()
    with pytest.raises(ValueError, match="node"):
        expand(text)
    assert time.process_time() - began < 1


@pytest.mark.parametrize(
    ("names", "text"),
    [
        ("", ""),
        ("n3 login n1 n2 n2 n7", "login,n[1-3,7]"),
        ("n9 n10", "n[9-10]"),
        ("n09 n10 n1", "n[1,09-10]"),
        ("n5", "n5"),
    ],
)
def test_names_compress_to_ranges(names, text):
    assert compress(names.split()) == text


def test_a_name_that_would_read_as_several_is_not_compressed():
    with pytest.raises(ValueError, match="not a node name"):
        compress(["a,b"])


def test_any_names_survive_a_round_trip():
    chance = random.Random(1)
    for _ in range(300):
        names = {
            chance.choice(["n", "r1n", "c1-", "", "x" * 40])
            + f"{chance.choice([0, 7, 95]) + chance.randrange(8):0{chance.randint(1, 3)}}"
            + chance.choice(["", "", "", ".ib"])
            for _ in range(chance.randrange(80))
        }
        assert sorted(expand(compress(names))) == sorted(names)
