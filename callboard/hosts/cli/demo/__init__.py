"""`callboard demo`: a team checks PDF invoices against a spreadsheet ledger."""
