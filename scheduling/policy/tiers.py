from dataclasses import dataclass

from tenants.tiers import Tier

DAY = 24 * 60


@dataclass(frozen=True, slots=True)
class TierTimes:
    default_minutes: int
    max_minutes: int
    grace_seconds: int = 0
    min_run_seconds: int = 0


DEFAULT_TIMES = {
    Tier.GUARANTEED: TierTimes(DAY, 14 * DAY),
    Tier.FLEXIBLE: TierTimes(DAY, 7 * DAY, grace_seconds=120, min_run_seconds=600),
    Tier.RECLAIMABLE: TierTimes(DAY, 7 * DAY, grace_seconds=30),
}
