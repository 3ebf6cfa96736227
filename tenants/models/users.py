import hashlib
from collections.abc import Iterator
from typing import Any, ClassVar

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.contrib.auth.models import PermissionsMixin
from django.db import models
from django.db.models.functions import Lower

from tenants.models.names import validate_unix_name

SERVING_EMAIL = "serving@moorage.invalid"  # no mail reaches it, so nobody can give it a password


class Users(BaseUserManager["User"]):
    def get_by_natural_key(self, username: str | None) -> "User":
        return self.get(email=(username or "").lower())

    def create_superuser(self, email: str, password: str | None = None, **fields: Any) -> "User":
        user = self.model(email=email.lower(), is_superuser=True, **fields)
        user.set_password(password)
        user.save()
        return user


class User(AbstractBaseUser, PermissionsMixin):
    """A person. One user may be a member of several tenants."""

    email = models.EmailField(unique=True)
    name = models.CharField(max_length=150, blank=True)
    unix_name = models.CharField(
        "Unix name",
        max_length=32,
        blank=True,
        validators=[validate_unix_name],
        help_text="The account that this person's jobs run as, on every cluster.",
    )
    unix_uid = models.PositiveIntegerField(
        "Unix uid", null=True, blank=True, unique=True, help_text="If set, the account must have this uid."
    )
    unix_managed = models.BooleanField(
        default=False,
        db_default=False,
        help_text="Moorage chose the account, and creates it on the clusters.",
    )
    time_zone = models.CharField(
        max_length=64,
        blank=True,
        default="",
        db_default="",
        help_text="Such as Europe/Oslo. Empty follows the browser.",
    )
    theme = models.CharField(
        max_length=5,
        blank=True,
        default="",
        db_default="",
        choices=[("light", "Light"), ("dark", "Dark")],
        help_text="Empty follows the device.",
    )
    language = models.CharField(
        max_length=15,
        blank=True,
        default="",
        db_default="",
        help_text="Such as nb or pt-br. Empty follows the browser.",
    )
    is_active = models.BooleanField("active", default=True)
    is_superuser = models.BooleanField("staff", default=False, help_text="Runs the site, for all tenants.")
    login_epoch = models.PositiveIntegerField(
        default=0, db_default=0, editable=False, help_text="Every login ends when this changes."
    )
    created_at = models.DateTimeField(auto_now_add=True)

    objects: ClassVar[Users] = Users()

    USERNAME_FIELD = "email"
    EMAIL_FIELD = "email"

    class Meta:
        ordering = ["email"]
        constraints = [
            models.CheckConstraint(condition=models.Q(email=Lower("email")), name="user_email_is_lower"),
            models.UniqueConstraint(
                fields=["unix_name"], condition=~models.Q(unix_name=""), name="unix_name_has_one_owner"
            ),
        ]

    def __str__(self) -> str:
        return self.email

    def get_session_auth_hash(self) -> str:
        """Always 64 characters, since a hub login stores it."""
        return self._in_this_epoch(super().get_session_auth_hash())

    def get_session_auth_fallback_hash(self) -> Iterator[str]:
        """Django's own would let a login from an earlier epoch back in while keys are rotated."""
        return map(self._in_this_epoch, super().get_session_auth_fallback_hash())

    def _in_this_epoch(self, plain: str) -> str:
        if not self.login_epoch:
            return plain
        return hashlib.sha256(f"{plain}{self.login_epoch}".encode()).hexdigest()

    @property
    def is_staff(self) -> bool:
        return self.is_superuser

    @property
    def is_newcomer(self) -> bool:
        """They have yet to come in by any door."""
        return self.last_login is None and not self.has_usable_password() and self.email != SERVING_EMAIL
