from collections.abc import Iterable

from tenants.models import Letter, Tenant, User


def post_letter(
    tenant: Tenant | None, to: Iterable[str], subject: str, body: str, *, link: str = "", button: str = ""
) -> None:
    """Plain text, sent under the tenant's brand, or the operator's, if the caller's transaction commits."""
    if recipients := sorted(set(to)):
        Letter.objects.create(
            tenant=tenant, recipients=recipients, subject=subject, body=body, link=link, button=button
        )


def write_to_staff(subject: str, body: str, *, link: str = "", button: str = "") -> None:
    staff = User.objects.filter(is_superuser=True, is_active=True).values_list("email", flat=True)
    post_letter(None, staff, subject, body, link=link, button=button)
