"""Rows that an earlier release stored come through the migrations whole."""

import pytest
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from billing.rating.periods import Period
from billing.reading.charges import charges_between
from tenants.models import Brand, Membership, Tenant, UsageRow, User
from tests.support.money import at

pytestmark = pytest.mark.timeout(900)  # each undoes and redoes nearly every migration

RELEASED = [("tenants", "0002_append_only"), ("federation", "0002_initial"), ("scheduling", "0002_initial")]
BEFORE_INVOICES = [("tenants", "0005_self_service"), ("scheduling", "0004_self_service")]


def migrate(targets):
    executor = MigrationExecutor(connection)
    with connection.cursor() as cursor:
        cursor.execute("SET CONSTRAINTS ALL IMMEDIATE")  # or a table with new rows can't be altered
    executor.migrate(targets or executor.loader.graph.leaf_nodes())
    return executor.loader


def test_people_and_their_roles_survive(db, unscoped):
    old = migrate([("billing", None), ("inference", None), *RELEASED]).project_state(RELEASED).apps.get_model
    tenant = old("tenants.Tenant").objects.create(slug="acme", name="Acme")
    old("tenants.Brand").objects.create(tenant=tenant, color="#0b6e4f", logo=b"png")
    project = old("tenants.Project").objects.create(tenant=tenant, slug="main", name="Main")
    for name, place, role in (("owner", None, "owner"), ("member", project, "member")):
        user = old("tenants.User").objects.create(email=f"{name}@acme.example", unix_name=f"acme_{name}")
        old("tenants.Membership").objects.create(tenant=tenant, project=place, user=user, role=role)
    old("federation.Volume").objects.create(name="shared", kind="nfs", path="/shared")

    migrate(None)
    brand, held = Brand.objects.get(), Membership.objects.get(role="member")
    assert (brand.color, bytes(brand.logo), brand.tenant.portal_url) == (
        "#0b6e4f",
        b"png",
        "http://acme.localhost",
    )
    assert (held.user.unix_name, held.user.unix_uid, held.project.expired) == ("acme_member", None, False)
    # So nobody is signed out by the upgrade.
    assert all(user.get_session_auth_hash() == user._get_session_auth_hash() for user in User.objects.all())


def test_a_contract_from_before_there_were_invoices_is_rated_by_the_terms_of_each_day(db, unscoped):
    old = migrate([("billing", None), *BEFORE_INVOICES]).project_state(BEFORE_INVOICES).apps.get_model
    tenant = old("tenants.Tenant").objects.create(slug="acme", name="Acme")
    contract = old("tenants.Contract").objects.create(
        tenant=tenant, reference="NEW", starts=at(1, 1), ends=at(12, 1), currency="EUR"
    )
    old("tenants.Contract").objects.update(created_at=at(1, 1))
    old("tenants.ReservedGpus").objects.create(contract=contract, gpu_model="h100", gpus=16)
    old("tenants.Price").objects.create(
        contract=contract, gpu_model="h100", tier="guaranteed", per_gpu_hour=3
    )
    amendments = {
        at(2, 11): ("OLD", {"reserved": ["6 h100 on hq, 2 h100", "16 h100"]}),
        at(2, 21): (
            "NEW",
            {"reference": ["OLD", "NEW"], "prices": ["h100 guaranteed 2", "h100 guaranteed 3"]},
        ),
    }
    Entry = old("tenants.AuditEntry")
    Entry._meta.get_field("at").auto_now_add = False
    for moment, (subject, details) in amendments.items():
        Entry.objects.create(
            at=moment, tenant=tenant, action="contract.amend", subject=subject, details=details
        )
    project = old("tenants.Project").objects.create(tenant=tenant, slug="main", name="Main")
    for kind in ("training", "replica"):
        workload = old("scheduling.Workload").objects.create(
            project=project, kind=kind, kept=kind == "replica"
        )
        row = {
            "key": kind,
            "source": f"slurm:{kind}",
            "workload": workload.pk,
            "meter": "gpu_seconds",
            "quantity": 0,
        }
        old("tenants.UsageRow").objects.create(tenant=tenant, start=at(2, 1), end=at(2, 1), **row)

    migrate(None)
    charges = charges_between(Tenant.objects.all(), Period(at(2, 1), at(3, 1)))[tenant.pk]
    assert sorted(charge.amount for charge in charges) == [10 * 24 * 8 * 2, 10 * 24 * 16 * 2, 9 * 24 * 16 * 3]
    assert dict(UsageRow.objects.values_list("key", "dedicated")) == {"training": False, "replica": True}
