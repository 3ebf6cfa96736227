"""A volume's entry in a site file."""

from federation.actions.volumes import create_volume, set_volume_grants, update_volume
from federation.models import Volume
from portal.sitefile.applied import Applied
from portal.sitefile.document import Readers, Value, read_given
from tenants.access import Actor
from tenants.models import Project

VOLUME: Readers = {
    **dict.fromkeys(("kind", "source", "path", "state_path", "home"), Value.text),
    "clusters": Value.texts,
    "public": Value.flag,
}


def _project(actor: Actor, value: Value) -> Project:
    with value.blamed():
        return actor.project(value.text())


def apply_volume(actor: Actor, item: Value, applied: Applied) -> None:
    fields = item.fields(("name",), (*VOLUME, "projects"))
    name, settings = fields["name"].text(), read_given(fields, VOLUME)
    if volume := Volume.objects.filter(name=name).first():
        applied.updated(f"volume {name}", update_volume(actor, volume, **settings))
    else:
        item.fields(("name", "kind", "path"), fields)  # a new one needs more than its name
        volume = create_volume(actor, name, **settings)
        applied.changes.append(f"Create volume {name}")
    if "projects" in fields:
        projects = [_project(actor, value) for value in fields["projects"].items()]
        if set_volume_grants(actor, volume, projects):
            applied.updated(f"volume {name}", ["projects"])
