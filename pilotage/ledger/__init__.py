"""The run directory: the SQLite ledger, job output and the hold."""
