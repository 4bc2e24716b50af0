"""`pilotage run` and `pilotage resubmit`."""
