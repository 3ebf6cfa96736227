"""The list of people with a role, which a project's page and the tenant's settings share."""

from django import forms
from django.contrib import messages
from django.utils.translation import gettext as _

from portal.pages.door import PageRequest
from portal.pages.forms import Form
from tenants.actions.invitations import invite
from tenants.actions.members import remove_member
from tenants.models import Project, Tenant


class MemberForm(Form):
    email = forms.EmailField()
    role = forms.CharField(required=False)
    remove = forms.BooleanField(required=False)
    again = forms.BooleanField(required=False)


def change_member(request: PageRequest, place: Tenant | Project) -> None:
    values = MemberForm(request.POST).values()
    email, role = values["email"], values["role"]
    words = {"email": email, "role": role, "place": place.name}
    if values["remove"]:
        remove_member(request.actor, place, email)
        messages.success(request, _("%(email)s was removed from %(place)s.") % words)
    elif not invite(request.actor, place, email, role):
        if values["again"]:
            messages.info(request, _("%(email)s was invited only minutes ago.") % words)
    elif values["again"]:
        messages.success(request, _("%(email)s was invited again.") % words)
    else:
        messages.success(request, _("%(email)s now has the %(role)s role in %(place)s.") % words)
