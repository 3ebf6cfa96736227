"""The health rules that a site begins with. None resets a machine without approval."""

from typing import Any

from django.db import migrations

AT_ONCE = {"lasting_seconds": 0}
RULES: list[tuple[str, str, str, dict[str, Any]]] = [
    ("Critical hardware fault", "bmc_critical", "power_cycle", {}),
    ("Hardware warning", "bmc_warning", "alert", {"lasting_seconds": 300}),
    ("Critical event in the BMC's log", "bmc_log", "alert", AT_ONCE),
    ("BMC not answering", "bmc_silent", "alert", {"lasting_seconds": 900}),
    ("Hot inlet", "inlet_celsius", "alert", {"threshold": 35, "lasting_seconds": 300}),
    ("Hot GPU", "gpu_celsius", "drain", {"threshold": 92, "lasting_seconds": 300}),
    ("Uncorrected GPU memory errors", "gpu_ecc", "reset", {"threshold": 1, **AT_ONCE}),
    ("Failing GPU", "gpu_xid", "power_cycle", {"xids": [48, 62, 64, 74, 79, 95, 119, 120, 140], **AT_ONCE}),
    ("Application's GPU error", "gpu_xid", "tell_owner", {"xids": [13, 31, 43, 45, 68, 69], **AT_ONCE}),
    ("Missing GPU", "gpu_missing", "power_cycle", {"lasting_seconds": 300}),
    ("Node down", "node_down", "alert", {"lasting_seconds": 300}),
]


def add_rules(apps: Any, schema_editor: Any) -> None:
    rule = apps.get_model("scheduling", "HealthRule")
    rule.objects.bulk_create(
        rule(name=name, signal=signal, remedy=remedy, **rest) for name, signal, remedy, rest in RULES
    )


class Migration(migrations.Migration):
    dependencies = [("scheduling", "0007_hardware")]

    operations = [migrations.RunPython(add_rules, migrations.RunPython.noop)]
