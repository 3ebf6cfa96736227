"""The power switch of an older machine, through ipmitool."""

import os
import subprocess
from collections.abc import Callable

from federation.hardware.access import Access
from federation.hardware.bmc import BmcError, Declined, Reading, Switch, Unsure
from federation.hardware.records import Power

VERBS = {Switch.ON: "on", Switch.OFF: "off", Switch.SHUT_DOWN: "soft", Switch.RESET: "reset"}
STATES = {"Chassis Power is on": Power.ON, "Chassis Power is off": Power.OFF}
NO_SESSION = "Unable to establish"
ONLY_POWER = "Over IPMI, only the power can be switched. This needs Redfish."


class Ipmi:
    def __init__(self, access: Access) -> None:
        self._access = access

    def _chassis_power(self, verb: str, doubt: type[BmcError]) -> str:
        access, login = self._access, self._access.login
        command = ["ipmitool", "-I", "lanplus", "-H", access.resolve()[0], "-p", str(access.address.port)]
        # One try: a packet that is sent again could reset the machine twice.
        command += ["-U", login.user, "-E", "-R", "1", "-N", str(max(1, int(access.timeout / 3)))]
        if login.cipher_suite is not None:
            command += ["-C", str(login.cipher_suite)]
        limit = 2 * access.timeout
        try:
            done = subprocess.run(
                [*command, "chassis", "power", verb],
                env={"PATH": os.environ.get("PATH", os.defpath), "IPMI_PASSWORD": login.password},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=limit,
            )
        except subprocess.TimeoutExpired:
            raise doubt(f"The BMC didn't answer in {limit:g} s.") from None
        except OSError as error:
            raise Declined(f"ipmitool can't be run on the site worker: {error.strerror}.") from None
        if done.returncode and NO_SESSION in done.stderr:
            raise BmcError("No IPMI session could be opened: the BMC is silent, or refused the login.")
        if done.returncode:
            raise doubt(f"ipmitool failed: {' '.join(access.hide(done.stderr).split())[-200:]}")
        return done.stdout.strip()

    def read(self) -> Reading:
        return Reading(power=self.power())

    def power(self) -> Power:
        return STATES.get(self._chassis_power("status", BmcError), Power.UNKNOWN)

    def switch(self, how: Switch) -> None:
        self._chassis_power(VERBS[how], Unsure)

    def cap(self, watts: int | None) -> None:
        raise Declined(ONLY_POWER)

    def boot_from(self, device: str) -> None:
        raise Declined(ONLY_POWER)

    def insert(self, image: str) -> None:
        raise Declined(ONLY_POWER)

    def eject(self) -> None:
        raise Declined(ONLY_POWER)

    def listen(self, stir: Callable[[], None]) -> None:
        """It offers no events."""

    def close(self) -> None:
        """ipmitool closes each session itself."""
