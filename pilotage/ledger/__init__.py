"""The run's durable record: the SQLite ledger, what jobs printed, and the right to write them."""
