"""Asking and deciding through the API, as a client would."""

from datetime import timedelta

from django.utils import timezone

from tenants.access import Actor
from tenants.actions.members import set_role
from tenants.models import User


def in_days(days):
    return (timezone.now() + timedelta(days=days)).replace(microsecond=0)


def newcomer(world, customer, name="guest", role="guest"):
    email = f"{name}@{customer.slug}.example"
    with world.staff.scope():
        set_role(world.staff, customer.tenant, email, role)
    return Actor(User.objects.get(email=email), customer.tenant)


class Desk:
    """One person's client. A refusal is returned as its status and message."""

    def __init__(self, world, actor):
        self.client = world.api(actor)

    def _answer(self, response):
        if response.status_code >= 400:
            return f"{response.status_code} {response.json()['error']['message']}"
        return response.json()

    def get(self, path):
        return self._answer(self.client.get(f"/api/v1/{path}"))

    def post(self, path, **body):
        return self._answer(self.client.post(f"/api/v1/{path}", body))

    def ask(self, kind, **fields):
        usual = {"reason": "For a paper"} | ({} if kind == "project" else {"project": "main"})
        given = {name: value for name, value in (usual | fields).items() if value is not None}
        return self.post("approvals/", kind=kind, **given)

    def look(self, request):
        return self.get(f"approvals/{request['id']}/")

    def approve(self, request, **fields):
        """With the effect that `request` shows."""
        return self.post(f"approvals/{request['id']}/approve/", seen=request["effect"]["digest"], **fields)

    def inbox(self):
        return [request["id"] for request in self.get("approvals/?inbox=true")["results"]]


def changes(request):
    return [(change["old"], change["new"]) for change in request["effect"]["changes"]]
