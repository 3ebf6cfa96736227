from importlib import import_module

from django.apps import AppConfig, apps
from django.db.models.signals import post_migrate

from portal.cache import make_table


class PortalConfig(AppConfig):
    name = "portal"

    def ready(self) -> None:
        import_module("portal.celery")
        import_module("portal.live.receivers")
        # Only apps that have models hear of a migration.
        post_migrate.connect(make_table, sender=apps.get_app_config("tenants"))
