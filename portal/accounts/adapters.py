"""How django-allauth is fitted to hosts and brands."""

import logging
from typing import Any
from urllib.parse import urlsplit

from allauth.account.adapter import DefaultAccountAdapter
from allauth.account.auth_backends import AuthenticationBackend
from allauth.account.forms import ResetPasswordForm
from allauth.core import context
from allauth.mfa.adapter import DefaultMFAAdapter
from allauth.mfa.models import Authenticator
from django.conf import settings
from django.core.mail import EmailMessage
from django.http import HttpRequest
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from portal.hosts import HostRequest, actor_at
from tenants import sealing
from tenants.actions.letters import post_letter
from tenants.mail import branded
from tenants.models import User

log = logging.getLogger(__name__)

NOTICES = {
    "password_changed": gettext_lazy("Your password was changed"),
    "password_reset": gettext_lazy("Your password was set"),
    "totp_activated": gettext_lazy("An authenticator app was added to your account"),
    "totp_deactivated": gettext_lazy("The authenticator app was removed from your account"),
    "recovery_codes_generated": gettext_lazy("Your account has new recovery codes"),
}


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

    def get_reset_password_from_key_url(self, key: str) -> str:
        tenant, url = context.request.tenant, super().get_reset_password_from_key_url(key)
        return f"{tenant.home_url}{urlsplit(url).path}" if tenant else url

    def render_mail(
        self, template_prefix: str, email: str, details: dict[str, Any], **_options: Any
    ) -> EmailMessage:
        """Only a password reset comes this way."""
        subject, body = (
            render_to_string(f"{template_prefix}_{part}.txt", details) for part in ("subject", "message")
        )
        link = details["password_reset_url"]
        return branded(context.request.tenant, [email], subject, body, link, _("Choose a password"))

    def send_notification_mail(
        self, template_prefix: str, user: User, *_details: Any, **_options: Any
    ) -> None:
        if notice := NOTICES.get(template_prefix.rpartition("/")[2]):
            body = _("%(notice)s just now. If that wasn't you, tell support at once.") % {"notice": notice}
            post_letter(context.request.tenant, [user.email], str(notice), body)

    def send_password_reset_mail(self, user: User, email: str, details: dict[str, Any]) -> None:
        try:
            super().send_password_reset_mail(user, email, details)
        except OSError as error:
            # An error page would show which addresses have an account.
            log.error("The mail server did not take a password reset for %s: %s", user, error)


class SecondFactorAdapter(DefaultMFAAdapter):
    def get_totp_issuer(self) -> str:
        """One secret serves the user in every tenant."""
        return settings.OPERATOR_NAME

    def encrypt(self, text: str) -> str:
        return sealing.seal(text)

    def decrypt(self, encrypted_text: str) -> str:
        return sealing.unseal(encrypted_text)

    def can_delete_authenticator(self, authenticator: Authenticator) -> bool:
        return not (settings.STAFF_MFA and authenticator.user.is_staff)
