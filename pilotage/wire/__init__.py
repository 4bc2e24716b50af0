"""Messages, framing and TLS. Runs on Python 3.9."""
