"""`pilotage doctor`: checks a site, from its file to a job's round trip."""
