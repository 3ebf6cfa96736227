from typing import Any

from django.http import HttpRequest
from django.urls import reverse

GROUPS = {
    "": [("Overview", "dashboard", "index")],
    "Tenants": [
        ("Tenants", "domain", "tenants_tenant_changelist"),
        ("Contracts", "contract", "tenants_contract_changelist"),
        ("Projects", "folder", "tenants_project_changelist"),
        ("Institutions", "school", "tenants_institution_changelist"),
    ],
    "People": [
        ("Users", "person", "tenants_user_changelist"),
        ("Memberships", "group", "tenants_membership_changelist"),
        ("Tokens", "key", "tenants_token_changelist"),
    ],
    "Fleet": [
        ("Clusters", "hub", "federation_cluster_changelist"),
        ("Nodes", "dns", "federation_node_changelist"),
        ("GPU models", "memory", "federation_gpumodel_changelist"),
        ("Links", "cable", "federation_link_changelist"),
        ("Volumes", "hard_drive", "federation_volume_changelist"),
        ("Tiers", "layers", "scheduling_tierpolicy_changelist"),
        ("Workloads", "play_circle", "scheduling_workload_changelist"),
    ],
    "Records": [
        ("Change requests", "approval", "tenants_changerequest_changelist"),
        ("Audit log", "history", "tenants_auditentry_changelist"),
        ("Usage ledger", "receipt_long", "tenants_usagerow_changelist"),
    ],
}


def navigation(request: HttpRequest) -> list[dict[str, Any]]:
    return [
        {
            "title": group,
            "items": [
                {"title": title, "icon": icon, "link": reverse(f"admin:{view}")}
                for title, icon, view in items
            ],
        }
        for group, items in GROUPS.items()
    ]
