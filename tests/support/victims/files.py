"""What the walk over all routes needs to know of this area."""

from federation.actions.folders import set_storage_quota
from federation.actions.logins import create_login_credential
from scheduling.models.uploads import Upload
from tenants.actions.ssh_keys import add_ssh_key
from tests.support.files import public_key

PUBLIC = set()
SHARED_OBJECTS = {"api:login-credential-detail"}
STAFF_OBJECTS = ()
FIELDS = {"key": public_key(), "volume": "hoard", "quota_gb": 1, "size": 1}


def furnish(scene):
    """Give the victim one of everything. Returns each URL parameter's value, by its collection or name."""
    owner, staff = scene.victim.owner, scene.world.staff
    folder = set_storage_quota(staff, scene.project, scene.volume, 5)
    key = add_ssh_key(owner, public_key(), "confidential laptop")
    upload = Upload.objects.create(
        project=scene.project, user=owner.user, folder=folder, path="confidential.txt", size=0, done=True
    )
    credential, _ = create_login_credential(staff, scene.link.one)
    return {
        "folders": folder.pk,
        "ssh-keys": key.pk,
        "uploads": upload.pk,
        "login-credentials": credential.pk,
    }
