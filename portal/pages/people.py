"""Everyone in the tenant, for its owners."""

from django.contrib import messages
from django.db.models import Q
from django.db.models.functions import Lower
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _

from portal.pages.door import PageRequest, page
from portal.pages.listing import Filter, Sort, listing
from portal.pages.members import MemberForm
from tenants.actions.people import people_of, remove_person
from tenants.models import Membership, Role


@page("GET", "POST")
def index(request: PageRequest) -> HttpResponse:
    actor, tenant = request.actor, request.tenant
    if request.method == "POST":
        email = MemberForm(request.POST).values()["email"]
        remove_person(actor, tenant, email)
        messages.success(
            request, _("%(email)s was removed from %(place)s.") % {"email": email, "place": tenant.name}
        )
        return redirect("home" if email.lower() == str(actor) else "members")

    def holding(role: str) -> Q:
        return Q(pk__in=Membership.objects.filter(role=role).values("user"))

    people = listing(
        request,
        people_of(actor, tenant),
        search=["email", "name"],
        filters=[Filter("role", _("Role"), _("Any role"), Role.choices, by=holding)],
        sorts=[
            Sort("email", _("Person"), Lower("email")),
            Sort("institution", _("Institution"), "institution"),
        ],
        sorted_by="email",
    )
    return render(request, "pages/people.html", {"page": people})
