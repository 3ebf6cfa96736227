from django.contrib import admin

from federation.models import Node
from tenants.admin.base import ReadOnlyAdmin
from tenants.admin.cells import NOTHING, state_column


@admin.register(Node)
class NodeAdmin(ReadOnlyAdmin):
    list_display = ["name", "cluster", "status", "gpu_model", "in_use", "cpus", "memory_mb", "sharing"]
    list_select_related = ["cluster"]
    list_filter = ["cluster", "state", "gpu_model", "shared"]
    search_fields = ["name", "reason"]
    fields = [
        *("name", "cluster", "status", "reason", "gpu_model", "in_use"),
        *("cpus", "memory_mb", "feature_names", "switch", "sharing"),
    ]

    status = state_column()

    @admin.display(description="GPUs in use", ordering="gpus")
    def in_use(self, node: Node) -> str:
        return f"{len(node.busy)} of {node.gpus}" if node.gpus else NOTHING

    @admin.display(description="features")
    def feature_names(self, node: Node) -> str:
        return ", ".join(node.features) or NOTHING

    @admin.display(description="in a site's own partition", ordering="shared")
    def sharing(self, node: Node) -> str:
        return "Yes, so never sold" if node.shared else "No"
