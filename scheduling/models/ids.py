"""Ids are random, so that they tell nothing of other tenants, and nobody can make a folder first."""

import secrets

ID_LENGTH = 10
ID_LETTERS = "23456789abcdefghjkmnpqrstuvwxyz"


def _new_id(initial: str) -> str:
    return initial + "".join(secrets.choice(ID_LETTERS) for _ in range(ID_LENGTH - 1))


def new_workload_id() -> str:
    return _new_id("w")


def new_reservation_id() -> str:
    return _new_id("r")


def new_maintenance_id() -> str:
    return _new_id("m")
