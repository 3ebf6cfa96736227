"""Where the pages offer to ask for more."""

from portal.pages.serving.choices import calling_projects
from tenants.access import Actor


def asking_for(actor: Actor) -> set[int]:
    """The ids of the projects that the actor may make requests for."""
    return {project.pk for project in calling_projects(actor)}
