"""The list of people with a role, which a project's page and the tenant's settings share."""

from django import forms
from django.contrib import messages

from portal.pages.door import PageRequest
from portal.pages.forms import Form
from tenants.actions.members import remove_member, set_role
from tenants.models import Project, Tenant


class MemberForm(Form):
    email = forms.EmailField()
    role = forms.CharField(required=False)
    remove = forms.BooleanField(required=False)


def change_member(request: PageRequest, place: Tenant | Project) -> None:
    values = MemberForm(request.POST).values()
    email, role = values["email"], values["role"]
    if values["remove"]:
        remove_member(request.actor, place, email)
        messages.success(request, f"{email} was removed from {place.name}.")
    elif set_role(request.actor, place, email, role):
        messages.success(request, f"{email} now has the {role} role in {place.name}.")
