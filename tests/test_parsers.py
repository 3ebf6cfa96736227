"""Every parser reads a spoilt input or refuses it in its own words. None crashes, and none runs away.

MOORAGE_TEST_EXAMPLES and MOORAGE_TEST_SEED deepen and vary the run. Redfish's readers need a BMC to
talk to, so tests/federation/bmc/test_redfish.py spoils their recordings.
"""

import os
import random
import signal
import traceback
from contextlib import contextmanager, suppress

import pytest

from tests.support.fuzzing.damage import damaged
from tests.support.fuzzing.parsers import PARSERS

EXAMPLES = int(os.environ.get("MOORAGE_TEST_EXAMPLES", "100"))
SEED = os.environ.get("MOORAGE_TEST_SEED", "0")
# Of the processor's time, so a busy machine doesn't matter. An input usually takes under a thousandth of it.
RUNAWAY_SECONDS = 20


class Runaway(BaseException):
    """No parser's `except Exception` can swallow it."""


@contextmanager
def stopping_a_runaway():
    def stop(*_):
        raise Runaway

    before = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, RUNAWAY_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def crashes_of(parser, dice, examples):
    """The shortest input for each place that it crashes at."""
    samples = [sample.encode() if isinstance(sample, str) else sample for sample in parser.samples]
    for sample in samples:
        parser.read(sample)  # or else the run would only try the first refusal
    crashes = {}
    for _ in range(examples):
        data = damaged(dice.choice(samples), dice)
        try:
            with stopping_a_runaway():
                parser.read(data)
        except parser.refusals:
            pass
        except (Exception, Runaway) as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if "/lib/" not in frame.filename and frame.name != "stop"][-1]
            place = f"{type(error).__name__} at {own.filename}:{own.lineno}"
            crashes[place] = min(data, crashes.get(place, data), key=len)
    return crashes


@pytest.mark.parametrize("name", PARSERS)
def test_a_spoilt_input_is_read_or_refused(name):
    crashes = crashes_of(PARSERS[name], random.Random(f"{SEED} {name}"), EXAMPLES)
    assert not crashes, "\n".join(f"{place}: {data[:2000]!r}" for place, data in crashes.items())


def test_the_fuzzer_finds_a_careless_parsers_crash():
    careless = PARSERS["month"]._replace(read=lambda data: data.split(b"-")[1])
    assert [place.split()[0] for place in crashes_of(careless, random.Random(0), 100)] == ["IndexError"]


@pytest.mark.parametrize("name", ["public-key", "script", "host-list", "prompts", "webhook-url", "api-json"])
def test_a_long_run_of_one_character_takes_a_members_parser_no_quadratic_time(name):
    parser = PARSERS[name]
    sample = parser.samples[0].encode()
    for character in b'- 1a(["\\':
        for at in (0, len(sample) // 2):
            with stopping_a_runaway(), suppress(parser.refusals):
                parser.read(sample[:at] + bytes([character]) * 500_000 + sample[at:])
