"""What Redis said of a request's limits, as headers and as refusals."""

from datetime import UTC, datetime

from inference.gateway.claims import Answer, Claim, Verdict
from inference.gateway.refusals import Refusal
from inference.windows import MILLI, Per


def _rate(what: bytes, limit: int, left: int, resets: float) -> list[tuple[bytes, bytes]]:
    return [
        (b"x-ratelimit-limit-" + what, b"%d" % limit),
        (b"x-ratelimit-remaining-" + what, b"%d" % left),
        (b"x-ratelimit-reset-" + what, b"%.3fs" % resets),
    ]


def _reopens(per: Per, now: float) -> int:
    return per.opens(per.number(now) + 1)


def limit_headers(claim: Claim, answer: Answer) -> list[tuple[bytes, bytes]]:
    headers, grant = [], claim.grant
    if answer.requests_left >= 0:
        limit, left = grant.requests_per_minute, answer.requests_left
        headers += _rate(b"requests", limit, left, 60 * (1 - left / limit))
    if answer.tokens_left >= 0:
        limit, left = grant.tokens_per_minute, answer.tokens_left
        headers += _rate(b"tokens", limit, left, 60 * (1 - left / limit))
    if answer.budget_left >= 0:
        headers.append((b"x-budget-remaining", b"%d" % (answer.budget_left // MILLI)))
    return headers


def over_limit(claim: Claim, answer: Answer) -> Refusal:
    grant = claim.grant
    if answer.verdict in (Verdict.TOO_MANY_REQUESTS, Verdict.TOO_MANY_TOKENS):
        by_requests = answer.verdict == Verdict.TOO_MANY_REQUESTS
        what = "requests" if by_requests else "tokens"
        limit = grant.requests_per_minute if by_requests else grant.tokens_per_minute
        return Refusal(
            429,
            "rate_limit_exceeded",
            f"This key may use {limit:,} {what} a minute. Try again in {answer.detail / 1000:.1f} s.",
            kind=what,
            retry_after=answer.detail / 1000,
            headers=[(b"retry-after-ms", b"%d" % answer.detail)],
        )
    per = Per.WEEK if answer.verdict == Verdict.WEEK_SPENT else Per.DAY
    reopens, needed = _reopens(per, claim.started), -(-(claim.fixed + claim.each * claim.least) // MILLI)
    caps = grant.account.week if per is Per.WEEK else grant.account.day
    advice = f"Its {per} ends on {datetime.fromtimestamp(reopens, UTC):%Y-%m-%d} at 00:00 UTC."
    if 0 <= caps.of(per.number(reopens)) < needed * MILLI:
        advice = f"That is more than a whole {per}'s budget, so ask for less, or ask staff for more."
    message = (
        f"At its dearest, this request could cost {needed:,} units. Project {grant.account.slug} "
        f"has {answer.budget_left // MILLI:,} left of its token budget for the {per}. {advice}"
    )
    return Refusal(
        429,
        "insufficient_quota",
        message,
        kind="insufficient_quota",
        retry_after=reopens - claim.started,
        headers=[(b"x-should-retry", b"false")],
    )
