"""The REST API of models, services, keys, budgets and calls."""
