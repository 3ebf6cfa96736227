"""Rows that an earlier release stored come through the migrations whole."""

from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from tenants.models import Brand, Membership, User

RELEASED = [("tenants", "0002_append_only"), ("federation", "0002_initial"), ("scheduling", "0002_initial")]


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
