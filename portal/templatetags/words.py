"""The names of states and kinds, which models and drivers keep in English."""

from django import template
from django.utils.text import capfirst
from django.utils.translation import gettext, gettext_noop

register = template.Library()

# Listed so that makemessages finds them.
WORDS = (
    *(gettext_noop("Queued"), gettext_noop("Starting"), gettext_noop("Running")),
    *(gettext_noop("Moving"), gettext_noop("Succeeded"), gettext_noop("Failed")),
    *(gettext_noop("Cancelled"), gettext_noop("Unknown"), gettext_noop("Preempted")),
    *(gettext_noop("Superseded"), gettext_noop("Pending"), gettext_noop("Draining")),
    *(gettext_noop("Inspecting"), gettext_noop("Unloaded"), gettext_noop("Loading")),
    *(gettext_noop("Ready"), gettext_noop("Failing"), gettext_noop("Ended")),
    *(gettext_noop("Booked"), gettext_noop("Active"), gettext_noop("Down")),
    *(gettext_noop("Online"), gettext_noop("Lost"), gettext_noop("Suspect")),
    *(gettext_noop("Guaranteed"), gettext_noop("Flexible"), gettext_noop("Reclaimable")),
    *(gettext_noop("Training"), gettext_noop("Evaluation"), gettext_noop("Sweep")),
    *(gettext_noop("Notebook"), gettext_noop("Service"), gettext_noop("Replica")),
    *(gettext_noop("Loan"), gettext_noop("Waiting"), gettext_noop("Lent")),
    *(gettext_noop("Returning"), gettext_noop("Returned")),
    *(gettext_noop("General"), gettext_noop("Playground")),
    *(gettext_noop("On demand"), gettext_noop("Always on")),
    *(gettext_noop("Error"), gettext_noop("Out of memory"), gettext_noop("Time limit")),
    *(gettext_noop("Node failure"), gettext_noop("Rejected"), gettext_noop("Dependency")),
    *(gettext_noop("Cluster removed"), gettext_noop("Cluster lost")),
    *(gettext_noop("Moved"), gettext_noop("Handoff"), gettext_noop("Checkpoint"), gettext_noop("Replace")),
    gettext_noop("Live"),
    *(gettext_noop("Asked for by the tenant"), gettext_noop("Asked for by staff")),
    *(gettext_noop("A long queue"), gettext_noop("In place of a preemption")),
    *(gettext_noop("A draining node"), gettext_noop("A draining cluster")),
    *(gettext_noop("Day"), gettext_noop("Week"), gettext_noop("Month")),
    *(gettext_noop("Quarter"), gettext_noop("Year"), gettext_noop("In force")),
    *(gettext_noop("Upcoming"), gettext_noop("Sent straight to Slurm")),
    *(gettext_noop("Reservation, a GPU-hour"), gettext_noop("Dedicated endpoint, a GPU-hour")),
    *(gettext_noop("Input, a million tokens"), gettext_noop("Output, a million tokens")),
    *(
        gettext_noop("CPU time, a CPU-hour"),
        gettext_noop("Storage, a GB-month"),
        gettext_noop("Fee, a month"),
    ),
)


@register.filter
def word(name: object) -> str:
    return gettext(capfirst(str(name))) if name else ""
