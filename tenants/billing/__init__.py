"""The usage ledger and its exports."""
