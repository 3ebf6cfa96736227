import time

PATIENCE_SECONDS = 90


def until(condition, what, *, explain=lambda: "", pause=0.2):
    """Return the condition's first true value. The limit is there to fail, and measures nothing."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}. {explain()}"
        time.sleep(pause)
    return value
