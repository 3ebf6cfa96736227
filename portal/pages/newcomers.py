from tenants.access import Actor

FOR_NEWCOMERS = {"home", "projects", "requests"}  # the navigation's other sections would be empty


def is_newcomer(actor: Actor) -> bool:
    """They may sign in, but have neither a project nor a duty in the tenant."""
    return not actor.projects().exists() and not actor.can("view_billing", actor.member_of)
