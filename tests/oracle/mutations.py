"""Each function removes one rule from the preloaded Pilotage. The oracle must notice."""

REMOVALS = {}
