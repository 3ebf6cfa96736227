"""Federated sign-in: who a provider's subjects are, and what their claims give them."""
