from django.db import migrations

# The columns in which an erasure may replace a person. No quantity, time or tenant is among them.
PERSONAL = {"tenants_auditentry": "'actor', 'subject', 'details'", "tenants_usagerow": "'user'"}

GUARD = """
CREATE FUNCTION guard_erasure() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF to_jsonb(NEW) - TG_ARGV <> to_jsonb(OLD) - TG_ARGV THEN
        RAISE EXCEPTION USING MESSAGE = TG_TABLE_NAME || ' is append-only', ERRCODE = 'restrict_violation';
    END IF;
    RETURN NEW;
END $$
"""
TRIGGERS = """
DROP TRIGGER append_only ON {table};
CREATE TRIGGER never_removed BEFORE DELETE OR TRUNCATE ON {table}
FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE ON {table} FOR EACH STATEMENT
WHEN (current_setting('moorage.erasing', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION refuse_change();
CREATE TRIGGER only_people_are_erased BEFORE UPDATE ON {table} FOR EACH ROW
WHEN (current_setting('moorage.erasing', true) = 'on') EXECUTE FUNCTION guard_erasure({columns});
"""
UNDO = """
DROP TRIGGER never_removed ON {table};
DROP TRIGGER append_only ON {table};
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON {table}
FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
"""


class Migration(migrations.Migration):
    dependencies = [("tenants", "0008_hardware")]

    operations = [
        migrations.RunSQL(
            [GUARD, *(TRIGGERS.format(table=table, columns=names) for table, names in PERSONAL.items())],
            ["DROP FUNCTION guard_erasure CASCADE", *(UNDO.format(table=table) for table in PERSONAL)],
        )
    ]
