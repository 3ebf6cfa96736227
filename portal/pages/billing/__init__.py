"""A tenant's money, for its owners and billing contacts."""
