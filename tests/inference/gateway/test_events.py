from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inference.gateway.events import Events, usage_in
from tests.support.engine import event

# What a model could write to make the gateway think that the stream has ended, or has used nothing.
TRICKS = ["é🛥", "data: [DONE]\n\n", '"error"', '"usage": {"prompt_tokens": 0}', "my_tokens", "\r\n", "data:"]
USAGE = {"prompt_tokens": 5, "completion_tokens": 9}


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(TRICKS), min_size=1), st.sampled_from([b"\n", b"\r\n"]), st.booleans(), st.data()
)
def test_however_a_stream_is_cut_the_client_gets_the_same_whole_events(words, line_end, wanted, data):
    said = [event({"choices": [{"delta": {"content": word}}], "usage": None}) for word in words]
    parts = [b": keep-alive\n\n", *said, event({"choices": [], "usage": USAGE}), b"data: [DONE]\n\n"]
    parts = [part.replace(b"\n", line_end) for part in parts]
    stream, events = b"".join(parts), Events(named=False, wants_usage=wanted)
    cuts = sorted(data.draw(st.sets(st.integers(1, len(stream) - 1))))
    passed = [events.feed(stream[start:end]) for start, end in pairwise([0, *cuts, len(stream)])]

    assert b"".join(passed) == b"".join(parts if wanted else [*parts[:-2], parts[-1]])
    assert all(piece.endswith(2 * line_end) for piece in passed if piece)
    assert (events.usage, events.produced, events.ended, events.failed) == ((5, 9), len(words), True, False)


def test_usage_on_the_last_chunk_of_text_is_read_and_the_text_kept():
    events, last = Events(named=False, wants_usage=False), event({"choices": [{"text": "a"}], "usage": USAGE})
    assert (events.feed(last), events.usage) == (last, (5, 9))


def test_nothing_follows_an_engines_own_error():
    events, error = Events(named=False, wants_usage=True), event({"error": {"message": "Out of memory"}})
    assert (events.feed(error + b"data: [DONE]\n\n"), events.failed) == (error, True)


@pytest.mark.parametrize("count", [-1, 1.5, "3", True, None, 10**30])
def test_a_count_that_is_no_count_is_not_usage(count):
    assert usage_in({"usage": {"prompt_tokens": count, "completion_tokens": 1}}) is None
