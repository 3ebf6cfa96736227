"""The session engine. A provider's login ends here, so no page, socket or other reader can miss it."""

import time
from typing import Any

from asgiref.sync import sync_to_async
from django.contrib.sessions.backends import db

from tenants.identity.doubt import login_stands

IDENTITY = "identity"


def _stands(identity_id: int, epoch: int, until: float) -> bool:
    return time.time() < until and login_stands(identity_id, epoch)


class SessionStore(db.SessionStore):
    def load(self) -> dict[str, Any]:
        data = super().load()
        if IDENTITY in data and not _stands(*data[IDENTITY]):
            self.delete()
            self._session_key = None
            return {}
        return data

    async def aload(self) -> dict[str, Any]:
        return await sync_to_async(self.load)()
