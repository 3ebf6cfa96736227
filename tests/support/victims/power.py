"""What the walk over all routes needs to know of power."""

from django.utils import timezone

from federation.models import Machine, Site
from scheduling.actions.emergencies import issue_signal
from scheduling.actions.parking import set_sleep
from scheduling.models.power import Emergency, PowerCap, Sleep

PUBLIC = set()
SHARED_OBJECTS = {"api:emergency-detail", "api:sleep-detail"}
STAFF_OBJECTS = ()
FIELDS = {"site": "x"}


def add_power(staff, cluster, text):
    site = Site.objects.create(name=f"{text} {cluster} power")
    issue_signal(staff, site)
    set_sleep(staff, cluster, keep_awake=2)
    emergency = Emergency.objects.create(site=site, reason=text, declared_by=text, note=text)
    machine = Machine.objects.create(cluster=cluster, name=f"{text} sleeper")
    PowerCap.objects.create(machine=machine, emergency=emergency, watts=3000)
    Sleep.objects.create(machine=machine, stage="unwoken", since=timezone.now(), note=text)
    return emergency


def furnish(scene):
    cluster = scene.link.one
    return {"emergencies": add_power(scene.world.staff, cluster, "confidential").pk, "sleep": cluster.name}
