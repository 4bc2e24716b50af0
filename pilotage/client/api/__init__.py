"""`pilotage.Executor` and the objects that its methods return."""
