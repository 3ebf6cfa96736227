"""What each thing costs, in a window in which no contract changes."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from billing.rating.charges import Charge, Kind, Unit, Use
from billing.rating.periods import Period
from billing.rating.terms import DEFAULT, Agreement, Gpu, Priced

HOUR = 3600
FREE: tuple[str, ...] = ()


class Rule(NamedTuple):
    kind: Kind
    words: str
    items: tuple[str, ...]  # the prices that may apply, the first choice first


RESERVED = Rule(Kind.RESERVED, "Reserved GPUs", ("guaranteed",))
GUARANTEED = Rule(Kind.GUARANTEED, "Work on reserved GPUs, included", FREE)
OUTLASTING = Rule(Kind.GUARANTEED, "Work that outlasted its contract", ("guaranteed", "flexible"))
RESERVATION = Rule(Kind.RESERVATION, "Reservations", ("reservation", "flexible"))
STORAGE = Rule(Kind.STORAGE, "Storage", ("storage",))
TOKENS = {
    "input_tokens": Rule(Kind.INPUT_TOKENS, "Input tokens", ("input_tokens",)),
    "output_tokens": Rule(Kind.OUTPUT_TOKENS, "Output tokens", ("output_tokens",)),
}


def _time_rule(use: Use, of_gpus: bool, in_term: bool) -> Rule:
    if use.meter.startswith("waived_"):
        return Rule(Kind.WAIVED, "Time on a lost cluster, not charged", FREE)
    if use.booked:
        return Rule(Kind.BOOKED, "Work in reservations, included", FREE)
    if not of_gpus:
        return Rule(Kind.CPU, "CPU time", ("cpu",))
    if use.tier == "guaranteed":
        return GUARANTEED if in_term else OUTLASTING
    # A job on a QOS of the site's own has no tier, and nothing preempts it.
    tier = use.tier or "flexible"
    if use.dedicated:
        return Rule(Kind.ENDPOINT, f"Dedicated endpoints, {tier}", ("endpoint", tier))
    return Rule(Kind(tier), "Burst use" if tier == "flexible" else "Reclaimable use", (tier,))


class Tariff:
    def __init__(
        self, window: Period, month: Period, agreements: Sequence[Agreement], gpus: Mapping[str, Gpu]
    ) -> None:
        self.window, self.month, self.gpus = window, month, gpus
        terms = {agreement.id: agreement.term_at(window.start) for agreement in agreements}
        self.in_force = sorted(
            (a for a in agreements if window.start in terms[a.id]),
            key=lambda a: (terms[a.id].start, a.id),
            reverse=True,
        )
        # Work that was running when the last contract ended may finish, and is charged by it.
        ended = [a for a in agreements if terms[a.id].start < terms[a.id].end <= window.start]
        self.payers = self.in_force or sorted(ended, key=lambda a: (terms[a.id].end, a.id))[-1:]
        self.prices = {agreement.id: agreement.prices_at(window.start) for agreement in self.payers}

    def _charge(
        self,
        payers: Sequence[Agreement],
        rule: Rule,
        subject: str,
        quantity: Fraction,
        unit: Unit,
        use: Use | None = None,
        metered: Fraction = Fraction(0),
    ) -> Charge:
        gpu = self.gpus.get(subject) if unit == Unit.GPU_HOUR else None
        gpu = gpu or Gpu((subject,))
        # A slice with a price of its own counts as one GPU, and otherwise as its part of a card.
        names = [(name, Fraction(1)) for name in gpu.names]
        names += [(name, gpu.fraction) for name in (*gpu.whole, DEFAULT)]
        offers = (
            (payer, price, part)
            for payer in payers
            for item in rule.items
            for name, part in names
            if (price := self.prices[payer.id].get(Priced(item, name))) is not None
        )
        payer, price, part = next(offers, (payers[0], None, gpu.fraction))
        words = f"{rule.words}: {subject}" if subject else rule.words
        return Charge(
            kind=rule.kind,
            period=self.window,
            contract=payer.id,
            currency=payer.currency_at(self.window.start),
            subject=subject,
            description=words if part == 1 else f"{words}, as {part} of a GPU",
            quantity=quantity * part,
            unit=unit,
            unit_price=price or Fraction(0),
            use=use,
            metered=metered,
            unpriced=price is None and bool(rule.items),
        )

    def standing_charges(self) -> Iterator[Charge]:
        """What the contracts in force charge, whatever is used."""
        seconds = self.window.seconds
        for agreement in self.in_force:
            for model, count in sorted(agreement.reserved_at(self.window.start).items()):
                rule = RESERVED._replace(words=f"{count:,} reserved GPU{'s' * (count != 1)}")
                yield self._charge([agreement], rule, model, count * seconds / HOUR, Unit.GPU_HOUR)
            for item, name in sorted(self.prices[agreement.id]):
                if item == "fee":
                    rule = Rule(Kind.FEE, "Monthly fee", ("fee",))
                    yield self._charge([agreement], rule, name, seconds / self.month.seconds, Unit.MONTH)

    def charge(self, use: Use, metered: Fraction) -> Charge | None:
        """None when nothing is owed: before the tenant's first contract, and for energy."""
        if not self.payers or use.meter == "gpu_watt_hours":
            return None
        return self._charge(self.payers, *self._terms_of(use, metered), use, metered)

    def _terms_of(self, use: Use, metered: Fraction) -> tuple[Rule, str, Fraction, Unit]:
        if rule := TOKENS.get(use.meter):
            if use.dedicated:  # its GPUs are charged instead
                rule = Rule(rule.kind, f"{rule.words} on a dedicated endpoint, included", FREE)
            return rule, use.model, metered / 1_000_000, Unit.MILLION_TOKENS
        if use.meter == "storage_gb_hours":
            return STORAGE, use.model, metered * HOUR / self.month.seconds, Unit.GB_MONTH
        if use.meter == "booked_gpu_seconds":
            return RESERVATION, use.gpu_model, metered / HOUR, Unit.GPU_HOUR
        of_gpus = use.meter.endswith("gpu_seconds")
        rule, hours = _time_rule(use, of_gpus, bool(self.in_force)), metered / HOUR
        if use.meter.startswith("refunded_"):
            rule, hours = (
                Rule(Kind.REFUND, f"Lost time given back ({rule.words.lower()})", rule.items),
                -hours,
            )
        return rule, use.gpu_model, hours, Unit.GPU_HOUR if of_gpus else Unit.CPU_HOUR
