"""An inventory's file, as YAML, as CSV or as a workbook."""

from pathlib import PurePath

from federation.provisioning.inventory import Inventory, InventoryError
from federation.provisioning.reading import values
from federation.provisioning.reading.assembling import assemble
from federation.provisioning.reading.document import looks_like_yaml, read_yaml
from federation.provisioning.reading.table import read_table
from tenants.refusal import Refused

__all__ = ["read_inventory"]

TABLES = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods")


def read_inventory(data: bytes, name: str, *, cluster: str = "") -> Inventory:
    """`name` is the file's. `cluster` picks one of the file's clusters, or names the one that it doesn't."""
    suffix = PurePath(name).suffix.lower()
    is_yaml = suffix in (".yaml", ".yml", ".json") or (suffix not in TABLES and looks_like_yaml(data))
    try:
        cluster = cluster and values.slug(cluster)
    except ValueError as error:
        raise InventoryError(f"The cluster's name is {cluster[:60]!r}, but must be {error}.") from None
    try:
        return assemble((read_yaml if is_yaml else read_table)(data, cluster))
    except (Refused, InventoryError) as error:
        raise InventoryError("\n".join(f"{name}: {line}" for line in str(error).splitlines())) from None
