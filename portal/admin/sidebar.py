from typing import Any

from django.http import HttpRequest
from django.urls import reverse

GROUPS = {
    "": [("Overview", "dashboard", "admin:index"), ("Reports", "bar_chart", "reports")],
    "Tenants": [
        ("Tenants", "domain", "admin:tenants_tenant_changelist"),
        ("Onboard a tenant", "domain_add", "onboard"),
        ("Contracts", "contract", "admin:tenants_contract_changelist"),
        ("Projects", "folder", "admin:tenants_project_changelist"),
        ("Institutions", "school", "admin:tenants_institution_changelist"),
        ("Requests", "inbox", "admin:tenants_approval_changelist"),
        ("Approval rules", "rule", "admin:tenants_approvalrule_changelist"),
    ],
    "Invoicing": [
        ("Invoices", "request_quote", "admin:billing_invoice_changelist"),
        ("Adjustments", "exposure", "admin:billing_adjustment_changelist"),
        ("Prepaid credit", "account_balance_wallet", "admin:billing_prepayment_changelist"),
        ("Grants", "redeem", "admin:billing_grant_changelist"),
        ("Spending caps", "money_off", "admin:billing_spendingcap_changelist"),
        ("Scheduled exports", "schedule_send", "admin:billing_exportschedule_changelist"),
        ("Tenants' details", "contact_mail", "admin:billing_buyer_changelist"),
        ("Operator's details", "storefront", "admin:billing_seller_changelist"),
    ],
    "Service levels": [
        ("Service levels", "verified", "admin:billing_servicelevel_changelist"),
        ("Outages", "power_off", "admin:billing_outage_changelist"),
        ("Waits", "hourglass", "admin:billing_wait_changelist"),
    ],
    "People": [
        ("Users", "person", "admin:tenants_user_changelist"),
        ("Memberships", "group", "admin:tenants_membership_changelist"),
        ("Tokens", "key", "admin:tenants_token_changelist"),
        ("Sign-in providers", "login", "admin:tenants_provider_changelist"),
        ("Identities", "badge", "admin:tenants_identity_changelist"),
        ("SSH keys", "terminal", "admin:tenants_sshkey_changelist"),
    ],
    "Fleet": [
        ("Federation", "monitoring", "federation"),
        ("Clusters", "hub", "admin:federation_cluster_changelist"),
        ("Deployments", "rocket_launch", "admin:scheduling_deployment_changelist"),
        ("Nodes", "dns", "admin:federation_node_changelist"),
        ("GPU models", "memory", "admin:federation_gpumodel_changelist"),
        ("Links", "cable", "admin:federation_link_changelist"),
        ("Volumes", "hard_drive", "admin:federation_volume_changelist"),
        ("Kubernetes overlays", "deployed_code", "admin:federation_overlay_changelist"),
        ("Maintenance", "construction", "admin:scheduling_maintenance_changelist"),
        ("Project folders", "folder_shared", "admin:federation_projectfolder_changelist"),
        ("Login credentials", "login", "admin:federation_logincredential_changelist"),
    ],
    "Power": [
        ("Emergencies", "bolt", "admin:scheduling_emergency_changelist"),
        ("Power signals", "sensors", "admin:scheduling_powersignal_changelist"),
        ("Sleep", "bedtime", "admin:scheduling_sleeppolicy_changelist"),
    ],
    "Hardware": [
        ("Rack view", "view_column", "racks"),
        ("Machines", "developer_board", "admin:federation_machine_changelist"),
        ("Racks", "shelves", "admin:federation_rack_changelist"),
        ("Sites", "apartment", "admin:federation_site_changelist"),
        ("Import machines", "upload_file", "import-machines"),
        ("Machine events", "history", "admin:federation_machineevent_changelist"),
        ("Incidents", "warning", "admin:scheduling_incident_changelist"),
        ("Health rules", "health_and_safety", "admin:scheduling_healthrule_changelist"),
    ],
    "Scheduling": [
        ("Workloads", "play_circle", "admin:scheduling_workload_changelist"),
        ("Moves", "move_up", "admin:scheduling_move_changelist"),
        ("Quotas", "data_usage", "admin:scheduling_quota_changelist"),
        ("Reservations", "event", "admin:scheduling_reservation_changelist"),
        ("Loans", "swap_horiz", "admin:scheduling_loan_changelist"),
        ("Tiers", "layers", "admin:scheduling_tierpolicy_changelist"),
        ("Placement weights", "tune", "admin:scheduling_placementpolicy_changelist"),
        ("Idle workloads", "bedtime", "admin:scheduling_idlespell_changelist"),
        ("Idle policy", "timer", "admin:scheduling_idlepolicy_changelist"),
        ("Notebooks", "menu_book", "admin:scheduling_notebook_changelist"),
        ("Notebook profiles", "tune", "admin:scheduling_notebookprofile_changelist"),
    ],
    "Inference": [
        ("Endpoints", "deployed_code", "admin:inference_endpoint_changelist"),
        ("Replicas", "stacks", "admin:inference_replica_changelist"),
        ("Cached weights", "save", "admin:inference_cachedweights_changelist"),
        ("Keys", "vpn_key", "admin:inference_key_changelist"),
        ("Token budgets", "savings", "admin:inference_tokenbudget_changelist"),
        ("Budget overrides", "more_time", "admin:inference_budgetoverride_changelist"),
        ("Calls", "swap_horiz", "admin:inference_call_changelist"),
    ],
    "Records": [
        ("Change requests", "approval", "admin:tenants_changerequest_changelist"),
        ("Webhooks", "webhook", "admin:tenants_webhook_changelist"),
        ("Deliveries", "send", "admin:tenants_delivery_changelist"),
        ("Audit log", "history", "admin:tenants_auditentry_changelist"),
        ("Usage ledger", "receipt_long", "admin:tenants_usagerow_changelist"),
        ("Imported accounts", "upload", "admin:billing_slurmaccount_changelist"),
        ("Ledger checks", "fact_check", "admin:billing_ledgercheck_changelist"),
        ("Ledger differences", "difference", "admin:billing_ledgerdifference_changelist"),
    ],
}


def navigation(request: HttpRequest) -> list[dict[str, Any]]:
    return [
        {
            "title": group,
            "items": [{"title": title, "icon": icon, "link": reverse(view)} for title, icon, view in items],
        }
        for group, items in GROUPS.items()
    ]
