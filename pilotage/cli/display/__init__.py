"""How the commands print to a terminal."""
