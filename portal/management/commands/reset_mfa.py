from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError

from tenants.access import Actor
from tenants.actions.second_factors import reset_second_factor
from tenants.models import User


class Command(BaseCommand):
    help = "Remove someone's authenticator app and recovery codes, when no member of staff can sign in."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("email")

    def handle(self, *_arguments: Any, email: str, **_options: Any) -> str:
        user = User.objects.filter(email=email.lower()).first()
        if user is None:
            raise CommandError(f"There is no user {email}.")
        reset_second_factor(Actor(rule="run on the server"), user, "moorage manage reset_mfa")
        return f"{user} now signs in with a password alone. Staff are asked to add an app again."
