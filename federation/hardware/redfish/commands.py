"""Changing a machine. sushy knows the vendors' ways with resets, boot devices and virtual media."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import sushy
from sushy.resources.manager.virtual_media import VirtualMedia
from sushy.resources.system.system import System

from federation.hardware.bmc import BOOT_DEVICES, BmcError, Declined, Switch, Unsure
from federation.hardware.redfish.documents import link, number, part, parts, text
from federation.hardware.redfish.survey import find_chassis, find_managers, find_systems
from federation.hardware.redfish.visit import BUSY, MISSING, Visit
from federation.hardware.redfish.wire import Reply

RESET_TYPES = {
    Switch.ON: ("On", "ForceOn"),
    Switch.OFF: ("ForceOff",),
    Switch.SHUT_DOWN: ("GracefulShutdown",),
    Switch.RESET: ("ForceRestart", "PowerCycle"),
}


class _Connector:
    """What sushy's resources ask of its Connector, over our own wire."""

    def __init__(self, visit: Visit) -> None:
        self._visit = visit
        self.failure: BmcError | None = None
        self.sent = False

    def _checked(self, method: str, path: str, reply: Reply) -> Reply:
        status, self.failure = reply.status_code, None
        if status < 300:
            return reply
        words = self._visit.complaint(path, reply)
        if status in BUSY and not (status == 503 and method != "GET"):
            self.failure = BmcError(words)
        elif 400 <= status < 500 or status in MISSING:
            self.failure = Declined(words)
        else:  # a BMC may fail, or its proxy give up, after the deed
            self.failure = BmcError(words) if method == "GET" else Unsure(words)
        if status in (400, 404, 415):
            # From these, sushy learns what a vendor lacks, or what else it wants to be sent. It logs them.
            content = self._visit.hide(reply.content.decode(errors="replace")).encode()
            sushy.exceptions.raise_for_response(method, path, replace(reply, content=content))
        raise self.failure

    def get(self, path: str = "", **ignored: object) -> Reply:
        return self._checked("GET", path, self._visit.request("GET", path))

    def post(self, path: str = "", data: object = None, **ignored: object) -> Reply:
        self.sent = True
        return self._checked("POST", path, self._visit.request("POST", path, data or {}))

    def patch(
        self, path: str, data: object, headers: Mapping[str, str] | None = None, etag: str | None = None
    ) -> Reply:
        self.sent = True
        tag = etag or (headers or {}).get("If-Match")
        reply = self._visit.request("PATCH", path, data, {"If-Match": tag} if tag else None)
        if reply.status_code == 412 and tag:  # some BMCs don't take their own tags
            reply = self._visit.request("PATCH", path, data)
        return self._checked("PATCH", path, reply)


@contextmanager
def _through_sushy(visit: Visit) -> Iterator[_Connector]:
    connector = _Connector(visit)
    try:
        yield connector
    except (sushy.exceptions.SushyError, AttributeError, LookupError, TypeError, ValueError) as error:
        words = visit.hide(text(str(error), most=2000))[:300]
        kind = Unsure if connector.sent else Declined
        raise connector.failure or kind(f"The BMC can't do this: {words}") from None
    if connector.failure:  # sushy passes over some
        raise connector.failure


def switch(visit: Visit, how: Switch) -> None:
    with _through_sushy(visit) as connector:
        system = System(connector, find_systems(visit)[0])
        allowed = {kind.value for kind in system.get_allowed_reset_system_values()}
        if not (kinds := [kind for kind in RESET_TYPES[how] if kind in allowed]):
            raise Declined(f"The BMC doesn't offer {RESET_TYPES[how][0]}.")
        system.reset_system(sushy.ResetType(kinds[0]))


def boot_from(visit: Visit, device: str) -> None:
    with _through_sushy(visit) as connector:
        system, source = System(connector, find_systems(visit)[0]), sushy.BootSource(BOOT_DEVICES[device])
        if source not in system.get_allowed_system_boot_source_values():
            raise Declined(f"The BMC doesn't offer to boot from {device}.")
        system.set_system_boot_options(source, enabled=sushy.BootSourceOverrideEnabled.ONCE)


def _drive(visit: Visit) -> str:
    host = find_systems(visit)[:1]
    for owner in (*host, *find_managers(visit, host)):
        for path, media in visit.each(link(visit.get(owner), "VirtualMedia")).items():
            if isinstance(kinds := media.get("MediaTypes"), list) and ("CD" in kinds or "DVD" in kinds):
                return path
    raise visit.lack("The BMC has no virtual CD or DVD drive.")


def load(visit: Visit, image: str | None) -> None:
    """Leave that image in the virtual drive, or none."""
    path = _drive(visit)
    inserted = visit.get(path).get("Inserted")
    if inserted and text(visit.get(path), "Image", most=1000) == image:
        return
    with _through_sushy(visit) as connector:
        drive = VirtualMedia(connector, path)
        if inserted or (inserted is None and not image):
            drive.eject_media()
        if image:
            drive.insert_media(image)


def _limits(visit: Visit, watts: int | None) -> Iterator[tuple[str, object]]:
    """Where the whole machine's cap may be written, and in what form."""
    for path, whole in find_chassis(visit, find_systems(visit)).items():
        chassis = visit.get(path) if whole else {}
        power, environment = link(chassis, "Power"), link(chassis, "EnvironmentMetrics")
        controls = parts(visit.find(power), "PowerControl")
        if controls and number(controls[0], "PowerConsumedWatts") is not None:
            yield power, {"PowerControl": [{"PowerLimit": {"LimitInWatts": watts}}]}
        if part(visit.find(environment), "PowerLimitWatts"):
            limit = {"SetPoint": watts, "ControlMode": "Automatic"} if watts else {"ControlMode": "Disabled"}
            yield environment, {"PowerLimitWatts": limit}


def cap(visit: Visit, watts: int | None) -> None:
    refusal = None
    for path, change in _limits(visit, watts):
        try:
            with _through_sushy(visit) as connector:
                connector.patch(path, change, etag=connector.get(path).headers.get("ETag"))
            return
        except Declined as error:
            refusal = refusal or error
    raise refusal or visit.lack("The BMC offers no power cap for the whole machine.")
