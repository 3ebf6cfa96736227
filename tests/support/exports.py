"""Reading exports, and a consortium whose month has every kind of charge."""

import csv
import io
import json
from decimal import Decimal

from django_scopes import scopes_disabled

from billing.actions.parties import set_buyer
from tenants.actions.contracts import OtherRate
from tests.support.money import PRICES, at, used
from tests.support.pages import body

JANUARY_QUERY = "from=2024-01-01&to=2024-02-01"


def exported(world, actor, query="", period=JANUARY_QUERY):
    response = world.api(actor).get(f"/api/v1/usage/?{period}&{query}")
    assert response.status_code == 200, response.content
    return body(response)


def json_rows(world, actor, query="", period=JANUARY_QUERY):
    return json.loads(exported(world, actor, query, period), parse_float=Decimal)


def csv_rows(text, separator=","):
    text = text.removeprefix("\N{BYTE ORDER MARK}")
    return list(csv.DictReader(io.StringIO(text, newline=""), delimiter=separator))


@scopes_disabled()
def consortium(world):
    """North's Ann and Bob and south's Cy share `main` and `other`. January costs 1,625.50 before tax."""
    others = (*PRICES["other_prices"], OtherRate("fee", "Support", Decimal(100)))
    acme = world.customer("acme", reserved={"h100": 1}, **PRICES | {"other_prices": others})
    set_buyer(world.staff, acme.tenant, tax_percent=Decimal(19))
    ann, bob, cy = (
        {"user": f"{name}@acme.example", "institution": institution}
        for name, institution in (("ann", "north"), ("bob", "north"), ("cy", "south"))
    )
    used(acme, at(1, 2), 1, **ann)
    used(acme, at(1, 3), 2, project="other", **bob)
    used(acme, at(1, 4), 4, cluster="campus", gpu_model="l40s", **cy)
    used(acme, at(1, 31, 19), 8, project="other", **cy)  # five hours of it are January's
    tokens = {"tier": "", "gpu_model": "", "cluster": "", "model": "chat"}
    used(acme, at(1, 5), 0, meter="input_tokens", quantity=3_000_000, **tokens, **ann)
    return acme
