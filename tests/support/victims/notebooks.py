"""What the walk over all routes needs to know of this area."""

from scheduling.models.notebooks import Notebook, NotebookProfile

PUBLIC = set()
SHARED_OBJECTS = {"api:notebook-profile-detail"}
STAFF_OBJECTS = ()
FIELDS = {"title": "x"}


def furnish(scene):
    """Give the victim one of everything. Returns each URL parameter's value, by its collection or name."""
    profile = NotebookProfile.objects.create(name="small", title="Small")
    notebook = Notebook.objects.create(
        workload=scene.workload,
        tenant=scene.victim.tenant,
        user=scene.victim.owner.user,
        profile=profile.name,
        title="A confidential notebook",
        idle_minutes=60,
        state="ready",
        folder="/confidential",
    )
    return {"notebooks": notebook.pk, "notebook-profiles": profile.name}
