"""Where the ledger isn't known to agree with Slurm's accounting."""

from billing.rating.periods import Period


def doubts_about_jobs(period: Period) -> dict[int | None, list[str]]:
    """Sentences for whoever reviews an invoice, by tenant. Those under None concern every tenant."""
    return {}
