from tenants.models import Project, Tenant

HOUSE_PROJECT = "serving"


def house_project() -> Project | None:
    houses = Project.objects.filter(tenant__house=True, slug=HOUSE_PROJECT).select_related("tenant")
    return houses.exclude(tenant__state=Tenant.State.OFFBOARDED).first()
