"""Python values, classes and exceptions as bytes."""
