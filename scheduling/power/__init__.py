"""Deciding about power: budgets, emergencies and sleep. It imports no Django."""
