"""What is owed, and why: rating, credits, invoices, exports, service levels and reports."""
