from inference.models.budgets import BudgetOverride, TokenBudget
from inference.models.calls import Call, Spending
from inference.models.endpoints import Endpoint
from inference.models.keys import Key
from inference.models.replicas import CachedWeights, Replica

__all__ = [
    "BudgetOverride",
    "CachedWeights",
    "Call",
    "Endpoint",
    "Key",
    "Replica",
    "Spending",
    "TokenBudget",
]
