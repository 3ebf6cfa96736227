import time

PATIENCE_SECONDS = 90


def until(condition, what, *, explain=lambda: "", pause=0.2, seconds=PATIENCE_SECONDS):
    """Return the condition's first true value. The limit is there to fail, and measures nothing."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}. {explain()}"
        time.sleep(pause)
    return value
