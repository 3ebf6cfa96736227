"""Folders on a real disk, with the site worker's tasks run where they are sent."""

import getpass
import json
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from django.core.cache import cache
from django_scopes import scopes_disabled

from federation.actions.volumes import create_volume
from federation.models import Cluster
from federation.models.folders import ProjectFolder
from scheduling import queues
from scheduling.files import tasks

SITE_TASKS = {queues.RUN_FILE_ERRAND: tasks.run_file_errand, queues.TEND_FOLDERS: tasks.tend_folders}


def public_key(private=None):
    public = (private or Ed25519PrivateKey.generate()).public_key()
    return public.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def run_site_tasks_at_once(monkeypatch):
    """Returns the list of the messages about files that were sent."""
    messages = []

    def send(task, queue, arguments, expires):
        if task == queues.RUN_FILE_ERRAND:
            messages.append(arguments[0])
        if task in SITE_TASKS:
            SITE_TASKS[task](*arguments)
        return True

    monkeypatch.setattr(queues, "send", send)
    return messages


def tick():
    cache.delete_many(["due:files", *(f"due:folders:{cluster.pk}" for cluster in Cluster.objects.all())])
    tasks.tick()


class Disk:
    """The tenant `acme`, whose project has a folder on the volume `data`. `hq` has one shared Unix user."""

    def __init__(self, world, settings, monkeypatch, tmp_path):
        self.world, self.acme = world, world.customer("acme")
        self.messages = run_site_tasks_at_once(monkeypatch)
        settings.SECRETS_DIR, self.secrets = str(tmp_path), tmp_path
        self.set_access()
        (tmp_path / "data").mkdir()
        with scopes_disabled():
            self.volume = create_volume(
                world.staff, "data", kind="nfs", path=str(tmp_path / "data"), clusters=["hq"], public=True
            )
        tick()
        self.root = Path(self.folder.path)
        self.api = world.api(self.acme.member)

    def set_access(self, **changes):
        access = {"partitions_file": "/none", "work_root": "/none", "shared_user": getpass.getuser()}
        (self.secrets / "hq.json").write_text(json.dumps(access | changes))

    @property
    @scopes_disabled()
    def folder(self):
        return ProjectFolder.objects.select_related("project__tenant", "volume").get(
            project=self.acme.project
        )
