"""Moving off an old MOORAGE_SECRET_KEY, which stays among the fallbacks until nothing needs it."""

from dataclasses import dataclass, field

from allauth.mfa.models import Authenticator
from cryptography.fernet import InvalidToken
from django.apps import apps
from django.db import models, transaction
from django.db.models import Q
from django.utils import timezone

from inference.models import Key
from scheduling.models import Workload
from tenants.access import Actor
from tenants.actions import audit
from tenants.sealing import current_key_id, seal, unseal


@dataclass
class Rotation:
    key_id: str
    old: int = 0  # stored secrets that were under a fallback
    unreadable: list[str] = field(default_factory=list)  # under no key that is known
    workloads: list[str] = field(default_factory=list)  # whose jobs hold a secret from another key

    def renewed(self, sealed: str, row: models.Model) -> str:
        for fallbacks in (False, True):
            try:
                text = sealed and unseal(sealed, fallbacks=fallbacks)
            except InvalidToken:
                continue
            self.old += fallbacks
            return seal(text) if fallbacks else sealed
        owner = f" of {row.user}" if isinstance(row, Authenticator) else ""
        self.unreadable.append(f"{row._meta.verbose_name} {row.pk}{owner}")
        return sealed


def _columns(rotation: Rotation) -> None:
    """A column of sealed text is known by its name, so a new one is rotated as it is."""
    for model in apps.get_models():
        names = [column.name for column in model._meta.fields if column.name.startswith("sealed")]
        for row in model._base_manager.select_for_update(no_key=True).order_by("pk") if names else ():
            values = {name: rotation.renewed(getattr(row, name), row) for name in names}
            model._base_manager.filter(pk=row.pk).update(**values)


def _second_factors(rotation: Rotation) -> None:
    for row in Authenticator.objects.select_for_update().order_by("pk"):
        for name in row.data.keys() & {"secret", "seed"}:
            row.data[name] = rotation.renewed(row.data[name], row)
        row.save(update_fields=["data"])


@transaction.atomic
def reseal(actor: Actor, *, dry_run: bool = False) -> Rotation:
    actor.require_staff()
    rotation = Rotation(current_key_id())
    _columns(rotation)
    _second_factors(rotation)
    bound = Workload.objects.filter(Q(kept=True) | Q(moving=True), ended_at=None)
    others = bound.filter(secret_key_id__isnull=False).exclude(secret_key_id=rotation.key_id)
    rotation.workloads = list(others.values_list("pk", flat=True))
    if dry_run:
        transaction.set_rollback(True)
        return rotation
    # Whoever has the old key can work these out. The playground makes new ones as it needs them.
    Key.objects.filter(purpose=Key.Purpose.PLAYGROUND, revoked_at=None).update(revoked_at=timezone.now())
    audit.record(actor, "secrets.reseal", rotation.key_id, None, resealed=rotation.old)
    return rotation
