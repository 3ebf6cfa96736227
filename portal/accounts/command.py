"""The page at which a person lets `moorage login` in."""

from django.contrib.auth import logout
from django.contrib.auth.views import redirect_to_login
from django.http import HttpResponse, HttpResponseNotAllowed
from django.shortcuts import render
from django.views.decorators.cache import never_cache

from portal.accounts.sessions import actor_in
from portal.hosts import HostRequest
from tenants.actions.command_logins import answer_login, waiting_login
from tenants.actions.tokens import DEFAULT_DAYS
from tenants.errors import NotFound


@never_cache
def confirm(request: HostRequest) -> HttpResponse:
    actor = actor_in(request.session, request.tenant, request.user)
    if actor is None:
        logout(request)
        return redirect_to_login(request.get_full_path())
    if request.method not in ("GET", "POST"):
        return HttpResponseNotAllowed(["GET", "POST"])
    code = request.GET.get("code", "")
    login = waiting_login(request.tenant, code)
    context = {"code": code, "login": login, "days": DEFAULT_DAYS}
    if request.method == "POST":
        try:
            answer_login(actor, code, allow="allow" in request.POST)
            context["answer"] = "allowed" if "allow" in request.POST else "refused"
        except NotFound:
            context["login"] = None
    return render(request, "account/command.html", context, status=400 if code and not login else 200)
