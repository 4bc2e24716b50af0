"""The process that takes a node's leases, starts their jobs and reports how they ended."""
