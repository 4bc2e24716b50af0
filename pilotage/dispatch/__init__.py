"""The dispatcher: a pure core that decides, and the loop that serves it."""
