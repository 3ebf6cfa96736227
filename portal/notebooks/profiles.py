"""The sizes of notebook on offer: staff's own, or, while they have made none, one for each kind of GPU."""

import shlex
from typing import Any

from django.db import transaction
from django.utils.translation import gettext as _

from scheduling.models.notebooks import NotebookProfile
from scheduling.placement.fit import is_of_model
from scheduling.placement.snapshot import Pool
from scheduling.reading.fleet import Fleet
from tenants.access import Actor
from tenants.actions import audit
from tenants.errors import Conflict, Refused

CPU_ONLY = "cpu"


def _derived(fleet: Fleet) -> list[NotebookProfile]:
    """The smallest GPU first, since the first is the default. A standby cluster isn't for everyday work."""
    own = [pool for pool in fleet.pools if not pool.is_offered]
    pools = [pool for pool in own if not pool.standby] or own
    cards = {p.card.name: p.card for p in pools if p.place.gpu_model}
    profiles = [
        NotebookProfile(name=card.name, title=_("One %s") % (card.title or card.name), gpu_model=card.name)
        for card in sorted(cards.values(), key=lambda card: (card.memory_gb, card.name))
    ]
    return [*profiles, NotebookProfile(name=CPU_ONLY, title=_("No GPU"), gpus=0)] if pools else []


def offered_profiles(fleet: Fleet) -> list[NotebookProfile]:
    """Those that are derived have no row."""
    return list(NotebookProfile.objects.all()) or _derived(fleet)


def find_profile(fleet: Fleet, name: str) -> NotebookProfile:
    """With no name, the first."""
    profiles = offered_profiles(fleet)
    for profile in profiles:
        if name in ("", profile.name):
            return profile
    known = ", ".join(profile.name for profile in profiles) or "none, since no cluster has joined"
    raise Refused(f"There is no notebook profile {name[:60]!r}. The profiles are: {known}.", "profile")


def pools_for(profile: NotebookProfile, fleet: Fleet) -> list[Pool]:
    own = (pool for pool in fleet.pools if not pool.is_offered)
    return [pool for pool in own if not profile.gpu_model or is_of_model(pool, profile.gpu_model)]


def _check(profile: NotebookProfile, fleet: Fleet) -> None:
    try:
        shlex.split(profile.command)
    except ValueError as error:
        raise Refused(f"The command can't be split into words: {error}.", "command") from None
    if profile.gpu_model and not profile.gpus:
        raise Refused("A profile with no GPUs takes no GPU model.", "gpu_model")
    pools = pools_for(profile, fleet)
    if profile.gpu_model and not pools:
        raise Refused(f"No cluster has a GPU model {profile.gpu_model!r}.", "gpu_model")
    most = max((node.gpus for pool in pools for node in pool.nodes), default=profile.gpus)
    if profile.gpus > most:
        raise Refused(f"A notebook runs on one node, and the largest of these has {most} GPUs.", "gpus")


@transaction.atomic
def save_profile(actor: Actor, profile: NotebookProfile, fleet: Fleet, **values: Any) -> NotebookProfile:
    """Creates it, if it has no row. Notebooks that have started are not changed."""
    actor.require_staff()
    changed = audit.assign(profile, values)
    _check(profile, fleet)
    if NotebookProfile.objects.filter(name=profile.name).exclude(pk=profile.pk).exists():
        raise Conflict(f"There is already a notebook profile {profile.name}.", "name")
    if changed:
        action = "notebook_profile.update" if profile.pk else "notebook_profile.create"
        profile.save()
        audit.record(actor, action, profile, None, changes=changed)
    return profile


@transaction.atomic
def delete_profile(actor: Actor, profile: NotebookProfile) -> None:
    actor.require_staff()
    audit.record(actor, "notebook_profile.delete", profile, None)
    profile.delete()
