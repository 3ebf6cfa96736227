"""Signing in, through django-allauth. An account works only on hosts where it has a role."""

import logging
from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from allauth.account.auth_backends import AuthenticationBackend
from allauth.account.forms import ResetPasswordForm
from allauth.core import context
from django.conf import settings
from django.http import HttpRequest
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme

from portal.hosts import HostRequest, actor_at
from tenants.models import User

log = logging.getLogger(__name__)


class HostBackend(AuthenticationBackend):
    """Fails as a wrong password does, so that the answer and the limit on attempts are the same."""

    def authenticate(self, request: HttpRequest | None, **credentials: Any) -> User | None:
        user = super().authenticate(request, **credentials)
        # Or allauth would tell a deactivated user that their password was right.
        self.unstash_authenticated_user()
        return user if actor_at(getattr(request, "tenant", None), user) else None


class HostResetForm(ResetPasswordForm):
    users: list[User]

    def clean_email(self) -> str:
        email = super().clean_email()
        self.users = [user for user in self.users if actor_at(context.request.tenant, user)]
        return email


class HostAdapter(DefaultAccountAdapter):
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def get_login_redirect_url(self, request: HostRequest) -> str:
        return reverse("home" if request.tenant else "admin:index")

    def get_password_change_redirect_url(self, request: HostRequest) -> str:
        return self.get_login_redirect_url(request)

    def is_safe_url(self, url: str) -> bool:
        """allauth would also allow every other tenant's host."""
        return url_has_allowed_host_and_scheme(url, context.request.get_host())

    def format_email_subject(self, subject: str) -> str:
        sender = " ".join(str(context.request.tenant or settings.OPERATOR_NAME).split())
        return f"[{sender}] {subject}"

    def send_password_reset_mail(self, user: User, email: str, details: dict[str, Any]) -> None:
        try:
            super().send_password_reset_mail(user, email, details)
        except OSError as error:
            # An error page would show which addresses have an account.
            log.error("The mail server did not take a password reset for %s: %s", user, error)
