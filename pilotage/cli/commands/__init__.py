"""A module for each command, and what several commands share."""

import time

# When the command began. The process may be far older, since a shell can exec its last command.
BEGAN = time.time()
