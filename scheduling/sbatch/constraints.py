"""Slurm's --constraint expressions."""

import re
from collections import deque

from scheduling.sbatch.spec import ScriptError

_FEATURE = r"[\w.:=+/@-]+"
_CLOSERS = {"(": ")", "[": "]"}
_FIX = (
    "Join features with & or |, such as a100&(ib|roce) or [rack1*2&rack2*4]. Slurm allows one pair of "
    "brackets, and no parentheses inside parentheses."
)


def constraint_holds(expression: str, features: frozenset[str]) -> bool:
    """Whether a node with these features could be one of those that the expression asks for."""
    if not expression:
        return True
    if expression.count("[") > 1:
        raise ScriptError(_FIX)
    tokens = deque(re.findall(rf"{_FEATURE}|\*[0-9]+|.", expression, re.ASCII | re.DOTALL))
    holds = _sequence(tokens, features, inside="")
    if tokens:
        raise ScriptError(_FIX)
    return holds


def check_constraint(expression: str) -> None:
    constraint_holds(expression, frozenset())


def _sequence(tokens: deque[str], features: frozenset[str], inside: str) -> bool:
    """Slurm has no precedence: it reads from left to right."""
    holds, counted = _term(tokens, features, inside)
    while tokens and tokens[0] in ("&", ",", "|"):
        either = tokens.popleft() == "|"
        term, term_counted = _term(tokens, features, inside)
        # In [a*2&b*4] each count names its own group of nodes, so one node needs only one of them.
        holds = (holds or term) if either or (counted and term_counted) else (holds and term)
        counted = term_counted
    return holds


def _term(tokens: deque[str], features: frozenset[str], inside: str) -> tuple[bool, bool]:
    token = tokens.popleft() if tokens else ""
    if token in _CLOSERS and inside != "(":
        holds = _sequence(tokens, features, inside=token)
        if not tokens or tokens.popleft() != _CLOSERS[token]:
            raise ScriptError(_FIX)
    elif re.fullmatch(_FEATURE, token, re.ASCII):
        holds = token in features
    else:
        raise ScriptError(_FIX)
    counted = bool(tokens) and tokens[0].startswith("*")
    if counted and not re.fullmatch(r"\*[1-9][0-9]{0,4}", tokens.popleft()):
        raise ScriptError(_FIX)
    return holds, counted
