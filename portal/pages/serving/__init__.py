"""The pages of models, services, keys, token budgets and the playground."""
