"""Measures Pilotage against its peers and its targets. See docs/performance.md."""
