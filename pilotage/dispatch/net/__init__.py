"""Accepts connections, and builds the messages that go out on them."""
