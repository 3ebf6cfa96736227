"""What a gateway says of its calls in the log and in metrics. Nothing of their content."""

import logging
from collections import defaultdict
from time import monotonic

from inference.gateway.calls import Call, Message
from inference.gateway.refusals import Refusal
from tenants import request_ids

log = logging.getLogger(__name__)

WARNING_SECONDS = 1  # an outage refuses thousands a second


class Journal:
    def __init__(self) -> None:
        self.statuses: defaultdict[int, int] = defaultdict(int)  # 0 for a client that left unanswered
        self.verbose = log.isEnabledFor(logging.INFO)
        self._quiet_until = 0.0

    def name(self, scope: Message, call: Call) -> None:
        """Only before something is logged. The call's id is a key in the ledger, so no client chooses it."""
        request_ids.current.set(request_ids.offered(scope["headers"]) or call.id)

    def _write(self, level: int, scope: Message, call: Call, status: int, code: str = "") -> None:
        self.name(scope, call)
        path = "/services/" if scope["path"].startswith("/services/") else scope["path"][:100]
        ms = round(1000 * (monotonic() - call.arrived))
        facts = {"call": call.id, "tenant": call.tenant or None, "status": status, "ms": ms}
        log.log(level, "%s %r %s", scope["method"], path, f"{status} {code}".rstrip(), extra={"facts": facts})

    def refused(self, scope: Message, call: Call, refusal: Refusal) -> None:
        if call.key and refusal.status >= 500 and (now := monotonic()) > self._quiet_until:
            self._quiet_until = now + WARNING_SECONDS
            self._write(logging.WARNING, scope, call, refusal.status, str(refusal.error["code"])[:40])

    def ended(self, scope: Message, call: Call) -> None:
        self._write(logging.INFO, scope, call, call.status)
