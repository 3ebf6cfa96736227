from django.db import migrations

GUARDS = """
CREATE FUNCTION guard_invoice() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP <> 'INSERT' AND OLD.state = 'issued' THEN
        RAISE EXCEPTION USING MESSAGE = OLD.number || ' is issued, and never changes', ERRCODE = 'restrict_violation';
    ELSIF TG_OP = 'DELETE' THEN
        RETURN OLD;
    ELSIF NEW.state = 'issued' AND NEW.subtotal <> (SELECT coalesce(sum(amount), 0) FROM billing_line WHERE invoice_id = NEW.id) THEN
        RAISE EXCEPTION USING MESSAGE = 'The lines do not sum to their invoice', ERRCODE = 'check_violation';
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER issued_is_final BEFORE INSERT OR UPDATE OR DELETE ON billing_invoice
FOR EACH ROW EXECUTE FUNCTION guard_invoice();

CREATE FUNCTION guard_lines() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM billing_invoice WHERE state = 'issued' AND id IN (SELECT invoice_id FROM touched)) THEN
        RAISE EXCEPTION USING MESSAGE = 'An invoice that is issued never changes', ERRCODE = 'restrict_violation';
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER none_added AFTER INSERT ON billing_line REFERENCING NEW TABLE AS touched
FOR EACH STATEMENT EXECUTE FUNCTION guard_lines();
CREATE TRIGGER none_removed AFTER DELETE ON billing_line REFERENCING OLD TABLE AS touched
FOR EACH STATEMENT EXECUTE FUNCTION guard_lines();
CREATE TRIGGER never_edited BEFORE UPDATE OR TRUNCATE ON billing_line
FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON billing_invoicepdf
FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
"""
UNDO = """
DROP FUNCTION guard_invoice, guard_lines CASCADE;
DROP TRIGGER never_edited ON billing_line;
DROP TRIGGER append_only ON billing_invoicepdf;
"""


class Migration(migrations.Migration):
    dependencies = [("billing", "0001_billing")]

    operations = [migrations.RunSQL([GUARDS], [UNDO])]
