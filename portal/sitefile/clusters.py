"""Clusters, their GPU models and their links in a site file."""

from federation.actions.clusters import find_cluster, join_cluster, update_cluster
from federation.actions.gpus import describe_gpu_model, map_gpu_model
from federation.actions.links import link_between, update_link
from federation.models import Cluster
from portal.sitefile.applied import Applied
from portal.sitefile.document import Readers, Value, read_given
from tenants.access import Actor

CLUSTER: Readers = {
    **dict.fromkeys(("description", "secret", "policy_approval", "region", "address"), Value.text),
    **dict.fromkeys(("kind", "open_to"), Value.text),
    "requests_per_second": Value.count,
    "queue_threshold": Value.count,
    "most_nodes_out": Value.count,
    "standby": Value.flag,
}
LINK: Readers = {"gbps": Value.number, "fabric": Value.text, "trusted": Value.flag}
DESCRIPTION: Readers = {
    "vendor": Value.text,
    "memory_gb": Value.count,
    "compute_capability": Value.text,
    "precisions": Value.texts,
    "island": Value.count,
}


def apply_cluster(actor: Actor, item: Value, applied: Applied) -> None:
    fields = item.fields(("name",), (*CLUSTER, "gpu_models", "observe_only"))
    name, settings = fields["name"].text(), read_given(fields, CLUSTER)
    observe_only = fields["observe_only"].flag() if "observe_only" in fields else None
    if cluster := Cluster.objects.filter(name=name).first():
        if observe_only not in (None, cluster.observed):
            applied.notes.append(
                f"{name} stays {cluster.membership}: observe_only counts only when it joins."
            )
        applied.updated(f"cluster {name}", update_cluster(actor, cluster, **settings))
    else:
        cluster = join_cluster(actor, name, observe_only=bool(observe_only), **settings)
        applied.changes.append(f"Create cluster {name}")
    lines: dict[str, int] = {}
    for model, value in (fields["gpu_models"].entries() if "gpu_models" in fields else {}).items():
        value.only_once(model, lines)
        with value.blamed():
            if value.is_mapping:
                description = read_given(value.fields((), DESCRIPTION), DESCRIPTION)
                changed = describe_gpu_model(actor, cluster, model, **description)
            else:
                changed = map_gpu_model(actor, cluster, model, value.text())
        applied.updated(f"GPU model {model.lower()} on {name}", changed)


def apply_links(actor: Actor, section: Value, applied: Applied) -> None:
    lines: dict[str, int] = {}
    for item in section.items():
        fields = item.fields(("between",), LINK)
        names = fields["between"].texts()
        if len(names) != 2:
            raise fields["between"].mistake("between must name two clusters, such as [hq, campus].")
        with fields["between"].blamed():
            link = link_between(find_cluster(names[0]), find_cluster(names[1]))
        item.only_once(f"the link from {link}", lines)
        with item.blamed():
            applied.updated(f"link {link}", update_link(actor, link, **read_given(fields, LINK)))
