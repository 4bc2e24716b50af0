"""Ask a scheduler for allocations, watch them and give them back."""
