"""`pilotage doctor`."""
