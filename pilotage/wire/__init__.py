"""What clients, workers and the dispatcher say to each other, and how it is carried."""
