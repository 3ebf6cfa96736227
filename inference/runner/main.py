"""A replica's life: listen, get the weights, start the engine, serve, and drain.

This thread only looks at what the others have found, so that a signal or a deadline is never kept waiting.
"""

import collections
import contextlib
import os
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import Future
from typing import Optional, Tuple

from inference.runner import children, proof, status
from inference.runner.engine import Engine
from inference.runner.plan import Failure, Plan, Weights, from_json
from inference.runner.relay import Relay
from inference.runner.state import StateFolder
from inference.runner.status import Status
from inference.runner.weights import Supply

TICK = 0.02
PORT_TRIES = 5
MISSES_UNTIL_UNWELL = 2
PROGRESS_SECONDS = 0.5


class Stopped(Exception):
    """A signal has asked the runner to end."""


class Runner:
    def __init__(self, plan: Plan, secret: str) -> None:
        self.plan, self.secret = plan, secret
        self.what = "The service" if plan.service else "The engine"
        self.deadline = time.monotonic() + plan.start_seconds
        self.asked_to_stop = False
        for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "asked_to_stop", True))
        port = int(os.environ.pop("MOORAGE_RUNNER_PORT", 0))  # a pod has an address to itself
        self.relay = Relay(secret, os.environ.get("MOORAGE_RUNNER_HOST", ""), port)
        self.status = Status(self.relay.port, "")
        self.cached: Optional[Tuple[Tuple[str, int], ...]] = None
        self.supply: Optional[Supply] = None
        self.engine: Optional[Engine] = None

    def run(self) -> int:
        try:
            if self.plan.state_folder:
                self._take_turn(StateFolder(self.plan.state_folder))
            weights = self._fetch(self.plan.weights) if self.plan.weights else ""
            self._serve(self._start(weights))
        except Stopped:
            self._drain()
            return 0
        except Failure as failure:
            self._fail(str(failure))
        except OSError as error:
            self._fail(f"The replica can't go on: {error}.")
        except Exception as error:
            traceback.print_exc()
            self._fail(f"The runner has a fault: {error!r}.")
        finally:
            if self.engine:
                self.engine.stop()
            children.kill_all()
        return 1

    def _take_turn(self, folder: StateFolder) -> None:
        """The folder has been checked by now, so no move stops a replica for one that can't use it."""
        if self.plan.gated:
            self._report(status.WAITING, "Waiting for the replica that it replaces to stop")
            while not self.relay.let_in:
                self._pause()
            self.deadline = time.monotonic() + self.plan.start_seconds
        while not folder.lock():
            self._report(status.STARTING, "Waiting for an earlier replica to let go of the state folder")
            if time.monotonic() > self.deadline:
                raise Failure(f"{self._too_late()} An earlier replica still holds {self.plan.state_folder}.")
            self._pause()

    def _fetch(self, weights: Weights) -> str:
        self._report(status.FETCHING, "Looking for the weights")
        news = collections.deque([(self.status.phase, self.status.detail)], maxlen=1)
        supply = self.supply = Supply(weights, lambda phase, detail: news.append((phase, detail)))
        outcome: Future[str] = Future()

        def work() -> None:
            try:
                try:
                    path = supply.get()
                finally:
                    self.cached = supply.cache.contents() if supply.cache else None
                outcome.set_result(path)
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        reported = 0.0
        while not outcome.done():
            self._pause()
            phase, detail = news[0]
            if time.monotonic() > self.deadline:
                raise Failure(f"{self._too_late()} It had got this far: {detail}.")
            if phase != self.status.phase or time.monotonic() > reported + PROGRESS_SECONDS:
                reported = time.monotonic()
                self._report(phase, detail)
        return outcome.result()

    def _start(self, weights: str) -> Engine:
        self._report(status.STARTING, "Starting the service" if self.plan.service else "Loading the model")
        for _ in range(PORT_TRIES):
            engine = self.engine = Engine(self.plan, self.secret, weights)
            while not engine.lost_its_port():
                if engine.has_answered:
                    return engine
                if engine.child.has_ended() and not engine.lost_its_port():
                    self._await_signal()
                    ending, words = engine.child.ending(), engine.child.last_words()
                    raise Failure(f"{self.what} {ending} as it was starting: {words}")
                if time.monotonic() > self.deadline:
                    raise Failure(
                        f"{self._too_late()} {self.what} runs, but {engine.complaint}. "
                        f"Its last words: {engine.child.last_words()}"
                    )
                self._pause()
            engine.stop()
        raise Failure(
            f"{self.what} found its port taken {PORT_TRIES} times. It must listen on the one it is given."
        )

    def _serve(self, engine: Engine) -> None:
        # Whatever its flags, an engine quotes a request that it can't parse. So from here on, its output
        # reaches neither the log nor the status.
        engine.child.discreet = not self.plan.service
        self.relay.engine = engine.address
        self.relay.say(proof.READY)
        self._report(status.READY, "Ready")
        well_at = time.monotonic()
        while not engine.child.has_ended():
            well = engine.misses < MISSES_UNTIL_UNWELL and not engine.neighbour_has_port
            if well != (self.relay.condition == proof.READY):
                self.relay.say(proof.READY if well else proof.UNWELL)
                self._report(status.READY, "Ready" if well else f"Unwell: {engine.complaint}")
            if well:
                well_at = time.monotonic()
            elif time.monotonic() > well_at + self.plan.unwell_seconds:
                raise Failure(
                    f"{self.what} was unwell for {self.plan.unwell_seconds:g} seconds: {engine.complaint}."
                )
            self._pause()
        self.relay.say(proof.UNWELL)
        self._await_signal()
        raise Failure(f"{self.what} {engine.child.ending()}. The replica's log may say why.")

    def _drain(self) -> None:
        self.relay.say(proof.DRAINING)
        self._report(status.DRAINING, "Finishing its requests")
        while self.relay.talks and self.engine and not self.engine.child.has_ended():
            time.sleep(TICK)
        self._let_talks_end()

    def _fail(self, detail: str) -> None:
        self.relay.say(proof.UNWELL)
        self._report(status.FAILED, detail)
        if os.environ.get("MOORAGE_LAST_WORDS"):  # Kubernetes keeps this file when the container has ended
            with contextlib.suppress(OSError), open(os.environ["MOORAGE_LAST_WORDS"], "wb") as file:
                file.write(status.tidy(detail).encode())
        self._let_talks_end()

    def _let_talks_end(self) -> None:
        """What an engine sent before it ended may still be on its way."""
        deadline = time.monotonic() + 1
        while self.relay.talks and time.monotonic() < deadline:
            time.sleep(TICK)

    def _pause(self) -> None:
        time.sleep(TICK)
        children.reap_orphans()
        if self.asked_to_stop:
            raise Stopped

    def _await_signal(self) -> None:
        """When Slurm ends a job, the engine may hear a moment before the runner does. That is no failure."""
        for _ in range(10):
            self._pause()

    def _too_late(self) -> str:
        return f"The replica wasn't ready within {self.plan.start_seconds:g} seconds."

    def _report(self, phase: str, detail: str) -> None:
        if (phase, detail) == (self.status.phase, self.status.detail):
            return
        changed = phase != self.status.phase
        self.status = Status(self.relay.port, phase, detail, self.cached)
        self.relay.status = status.encode(self.status._replace(cache=None))
        with contextlib.suppress(OSError):
            if changed or phase != status.FETCHING:
                os.write(1, f"moorage: {status.tidy(detail)}\n".encode())
        try:
            status.write(status.FILE, self.status)
        except OSError:
            # Without the first, nobody learns the port. A later one isn't worth a replica.
            if not os.path.exists(status.FILE) and phase != status.FAILED:
                raise


def main(plan: str) -> None:
    secret = os.environ.pop("MOORAGE_SECRET", "")
    if not secret:
        sys.exit("MOORAGE_SECRET is not set. This script is for Moorage to submit.")
    children.adopt_orphans()
    code = Runner(from_json(plan), secret).run()
    # A download's threads would otherwise be waited for.
    os._exit(code)
