"""One machine's way from its BMC to its SSH server, taken up wherever its record says it stopped."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from federation.hardware.bmc import Bmc, BmcError, Declined, Switch, Unsure
from federation.hardware.records import Power
from federation.provisioning import keys
from federation.provisioning.inventory import Host
from federation.provisioning.metal.records import Record, Stage
from federation.provisioning.metal.settings import InstallError

POLL_SECONDS = 5.0
POWER_SECONDS = 180
FETCH_SECONDS = 1200  # a large server tests its memory for many minutes before it looks at a disc


def offered_key(host: Host) -> str:
    return keys.scan(host.address or host.name, host.ssh_port)


@dataclass(kw_only=True)
class Boot:
    host: Host
    record: Record
    bmc: Bmc
    url: str
    wipes: bool  # False for cloud-init, whose system is on the disk already
    was_fetched: Callable[[], bool]
    deadline: float
    stopped: threading.Event
    say: Callable[[str], None]

    def _wait(self, done: Callable[[], bool], otherwise: str, seconds: float = float("inf")) -> None:
        deadline, trouble = min(self.deadline, time.monotonic() + seconds), ""
        while True:
            try:
                if done():
                    return
                trouble = ""
            except BmcError as error:  # BMCs often stop answering while their machine starts
                trouble = f" Its BMC's last word: {error}"
            if time.monotonic() > deadline:
                raise InstallError(otherwise + trouble)
            if self.stopped.wait(POLL_SECONDS):
                raise InstallError("It was interrupted.")

    def _switch(self, how: Switch) -> None:
        with suppress(Unsure):  # the next reading tells
            self.bmc.switch(how)

    def _wait_for_power(self, power: Power) -> None:
        self._wait(lambda: self.bmc.power() == power, f"Its power didn't go {power}.", POWER_SECONDS)

    def _is_up(self) -> bool:
        return offered_key(self.host) == self.record.public_key

    def _boot_from_disk(self) -> None:
        with suppress(Declined):  # its own boot order then leads there
            self.bmc.boot_from("disk")

    def _withdraw(self, earlier: Record) -> None:
        """Nothing was written. With no disc in the drive, nothing will be at some later start."""
        earlier.reach(earlier.stage)
        with suppress(BmcError):
            self.bmc.eject()

    def _start(self) -> None:
        earlier = Record.kept(self.record.path.parent, self.host.name) or replace(self.record)
        try:
            self.bmc.insert(self.url)  # first, so that a BMC which can't do this leaves its machine running
            if self.bmc.power() != Power.OFF:
                self.say("Powering it off.")
                self._switch(Switch.OFF)
                self._wait_for_power(Power.OFF)
            if self.wipes:
                self.bmc.boot_from("cd")
            else:
                self._boot_from_disk()
            self.record.reach(Stage.INSTALLING if self.wipes else Stage.BOOTING)
            self._switch(Switch.ON)
        except (BmcError, InstallError):
            self._withdraw(earlier)
            raise
        try:
            self._wait_for_power(Power.ON)
            advice = "Can it reach this host? See --media-host."
            self._wait(self.was_fetched, f"Its BMC never fetched the image. {advice}", FETCH_SECONDS)
        except InstallError:
            if not self.was_fetched():
                self._withdraw(earlier)
            raise

    def run(self) -> None:
        again = f"Look at its console. Run this again to go on waiting, or with --reinstall {self.host.name}."
        if self.record.stage == Stage.NEW:
            self._start()
        if self.record.stage == Stage.INSTALLING:
            # The installer ends by powering off, so no boot order can lead back into it.
            self.say("Its installer is running.")
            self._wait(
                lambda: self._is_up() or self.bmc.power() == Power.OFF, f"It is still installing. {again}"
            )
            self.bmc.eject()
            self.record.reach(Stage.BOOTING)
        if self.wipes and self.bmc.power() == Power.OFF:
            self._boot_from_disk()
        if self.bmc.power() == Power.OFF:
            self._switch(Switch.ON)
        self.say("It is starting from its disk.")
        self._wait(self._is_up, f"It doesn't answer SSH with the key that it was given. {again}")
        if not self.wipes:
            self.bmc.eject()
        self.record.reach(Stage.INSTALLED)
