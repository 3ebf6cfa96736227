from dataclasses import dataclass
from typing import Self

from django.utils.translation import gettext as _

from inference.actions import settling
from inference.actions.endpoints import update_model
from inference.models import Endpoint
from inference.reading.catalogue import usable_models
from portal.approvals.effects import Change, Effect, Size
from portal.approvals.facts import Facts
from portal.approvals.kinds.base import Ask
from tenants.access import Actor
from tenants.errors import Refused
from tenants.models.approvals import Approval, Kind


@dataclass(frozen=True, kw_only=True)
class ModelAsk(Ask):
    """A place on a shared model's access list. Only staff learn whether there is a model of that name."""

    kind = Kind.MODEL

    model: str

    def checked(self, actor: Actor, approval: Approval) -> Self:
        try:
            settling.assign(Endpoint(), {"name": self.model})
        except Refused as refusal:
            raise Refused(str(refusal), "model") from None
        if any(model.name == self.model for model in usable_models(approval.tenant)):
            raise Refused(_("You can already use a model of that name."), "model")
        return self

    def lock(self, approval: Approval) -> None:
        if endpoint := Facts([approval]).shared_models.get(self.model):
            settling.locked(endpoint)

    def subject(self) -> str:
        return self.model

    def title(self, approval: Approval) -> str:
        return _("Access to the model %s") % self.model

    def effect(self, approval: Approval, facts: Facts, *, staff: bool) -> Effect:
        changes = (Change(self.model, _("No access"), _("All of the tenant's projects may use it")),)
        if not staff:
            return Effect(changes)
        endpoint = facts.shared_models.get(self.model)
        if endpoint is None:
            return Effect(changes, obstacle=_("No shared model has that name."))
        if endpoint.public or approval.tenant in endpoint.tenants.all():
            return Effect(changes, obstacle=_("The tenant can use it already."))
        if approval.tenant_id in facts.regional:
            # The gateway leaves this judgement to whoever lists the tenant, so no rule makes it.
            note = _(
                "The tenant's work keeps to some regions. Its prompts would go wherever this model runs."
            )
            return Effect(changes, (note,))
        return Effect(changes, size=Size(1, of=self.model))

    def grant(self, actor: Actor, approval: Approval, facts: Facts) -> None:
        endpoint = facts.shared_models[self.model]
        update_model(actor, endpoint, tenants=[*endpoint.tenants.all(), approval.tenant])
