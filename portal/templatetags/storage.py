from django import template

from federation.actions.folders import in_units, usable_folders
from federation.models.folders import ProjectFolder
from tenants.access import Actor
from tenants.models import Project

register = template.Library()
register.filter("size", in_units)


@register.simple_tag
def folders_of(project: Project) -> list[ProjectFolder]:
    return list(usable_folders().filter(project=project))


@register.filter
def opens_files_of(actor: Actor, project: Project) -> bool:
    return actor.can("submit_work", project)
