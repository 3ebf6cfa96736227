from dataclasses import dataclass
from typing import Self

from django.utils.translation import gettext as _

from inference.actions.budgets import check_budget, override_budget, set_budget
from inference.reading.budgets import Window
from inference.windows import Per
from portal.approvals.effects import Change, Effect, Size, figure
from portal.approvals.facts import Facts
from portal.approvals.kinds.base import Ask, project_of
from tenants.access import Actor
from tenants.models.approvals import Approval, Kind


@dataclass(frozen=True, kw_only=True)
class BudgetAsk(Ask):
    kind = Kind.BUDGET

    per: str
    units: int

    def checked(self, actor: Actor, approval: Approval) -> Self:
        check_budget(self.per, self.units)
        return self

    def subject(self) -> str:
        return self.per

    def title(self, approval: Approval) -> str:
        words = {"units": figure(self.units), "per": self.per, "whom": project_of(approval).slug}
        return _("%(units)s token units a %(per)s for %(whom)s") % words

    def _window(self, approval: Approval, facts: Facts) -> Window:
        return next(window for window in facts.windows[project_of(approval).pk] if window.per == self.per)

    def _raises_now(self, window: Window) -> bool:
        """A window in use keeps its cap, but whoever asks for more has usually just run out."""
        return window.cap is not None and window.cap < self.units

    def effect(self, approval: Approval, facts: Facts, *, staff: bool) -> Effect:
        window, new = self._window(approval, facts), figure(self.units)
        was = window.next_budget
        changes = [
            Change(_("Token units a %s") % self.per, _("No limit") if was is None else figure(was), new)
        ]
        if was == self.units:
            return Effect(tuple(changes), obstacle=_("That is its budget already."), field="units")
        notes = [_("%s are spent in the present window.") % figure(int(window.spent))]
        if self._raises_now(window):
            what = _("Today's cap") if self.per == Per.DAY else _("This week's cap")
            changes.append(Change(what, figure(window.cap or 0), new))
        if was is None:
            notes.append(_("There is no such budget now, so this adds a limit."))
        # Where staff have cut the present window, a rule doesn't undo that.
        cut = window.override is not None and window.override.units < (window.budget or was or 0)
        size = Size(self.units - was, self.per) if was is not None and was < self.units and not cut else None
        return Effect(tuple(changes), tuple(notes), size=size)

    def grant(self, actor: Actor, approval: Approval, facts: Facts) -> None:
        project, window = project_of(approval), self._window(approval, facts)
        set_budget(actor, project, self.per, self.units)
        if self._raises_now(window):
            override_budget(actor, project, self.per, self.units, f"Request #{approval.pk} was approved.")
