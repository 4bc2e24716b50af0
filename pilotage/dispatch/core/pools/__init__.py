"""Decides when to ask each site for an allocation, and when to give one back."""
