from django.dispatch import Signal

# Some endpoints look different now. Arguments: tenant_ids (a set, or None if every tenant may see them).
endpoints_changed = Signal()
