from django.dispatch import Signal

# Some workloads of these tenants look different now. Arguments: tenant_ids (a set).
workloads_changed = Signal()
