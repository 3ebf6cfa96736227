from federation.actions.folders import add_missing_folders, set_storage_quota
from federation.actions.volumes import update_volume
from federation.models import Volume
from tenants.access import Actor

GIGABYTES = 50


def give_storage_quotas(actor: Actor) -> None:
    """So that the sandbox shows use against a quota. Once any is set, they are staff's to change."""
    volume = Volume.objects.get(name="shared")
    if not (volume.folder_quota_gb or volume.folders.exclude(quota_gb=None).exists()):
        update_volume(actor, volume, folder_quota_gb=GIGABYTES)
        add_missing_folders()
        for folder in volume.folders.filter(quota_gb=None):
            set_storage_quota(actor, folder.project, volume, GIGABYTES)
