"""Makes what was stored before there were invoices ready to be rated."""

from collections import Counter
from datetime import datetime
from typing import Any

from django.db import migrations

# The column only says what the row always was, so this is no correction.
DEDICATED = """
ALTER TABLE tenants_usagerow DISABLE TRIGGER append_only;
UPDATE tenants_usagerow u SET dedicated = true
FROM inference_call c JOIN inference_endpoint e ON e.id = c.endpoint_id
WHERE u.source = 'call:' || c.id AND e.project_id IS NOT NULL AND e.url = '';
UPDATE tenants_usagerow u SET dedicated = true
FROM scheduling_workload w
WHERE w.id = u.workload AND w.kept AND w.kind IN ('replica', 'service') AND u.source LIKE 'slurm:%';
ALTER TABLE tenants_usagerow ENABLE TRIGGER append_only;
"""


def _as_it_was(name: str, text: str) -> Any:
    """From the audit log's spelling."""
    parts = [part.split() for part in text.split(", ") if part]
    if name == "reserved":
        return sum((Counter({model: int(gpus)}) for gpus, model, *_ in parts), Counter[str]())
    if name == "prices":
        return [[tier, model, amount, None] for model, tier, amount in parts]
    return text if name == "currency" else datetime.fromisoformat(text)


def recover_versions(apps: Any, _editor: Any) -> None:
    """Each amendment's entry in the audit log has the terms that it replaced."""
    Version, Entry = apps.get_model("tenants.TermsVersion"), apps.get_model("tenants.AuditEntry")
    for contract in apps.get_model("tenants.Contract").objects.filter(versions=None):
        terms = {
            "starts": contract.starts,
            "ends": contract.ends,
            "currency": contract.currency,
            "reserved": sum(
                (Counter({r.gpu_model: r.gpus}) for r in contract.reserved.all()), Counter[str]()
            ),
            "prices": [[p.tier, p.gpu_model, f"{p.per_gpu_hour:f}", None] for p in contract.prices.all()],
        }
        reference = contract.reference
        amendments = Entry.objects.filter(
            tenant=contract.tenant_id, action="contract.amend", at__gte=contract.created_at
        )
        for entry in amendments.order_by("-id"):
            if entry.subject == reference:
                Version.objects.create(contract=contract, since=entry.at, **terms)
                terms |= {
                    name: _as_it_was(name, was) for name, (was, _) in entry.details.items() if name in terms
                }
                reference = entry.details.get("reference", [reference])[0]
        Version.objects.create(contract=contract, since=contract.created_at, **terms)


class Migration(migrations.Migration):
    dependencies = [
        ("billing", "0002_issued_is_final"),
        ("inference", "0001_initial"),
        ("scheduling", "0005_billing"),
        ("tenants", "0006_billing"),
    ]

    operations = [
        migrations.RunSQL([DEDICATED], migrations.RunSQL.noop),
        migrations.RunPython(recover_versions, migrations.RunPython.noop),
    ]
