"""Facts that this app announces. They only make things prompt: a sweep finds whatever is missed."""

from django.dispatch import Signal

# Who may use the clusters, or on what terms, has changed. Arguments: actor, tenant, reason.
terms_changed = Signal()

# A change request may now be applied. Arguments: cluster (its name), kind.
request_approved = Signal()
