"""The real dispatch core, ledger and worker lease logic, in a made-up world with one clock.

`python -m tests.simulation --help` says how to run seeds, and how to replay one.
"""
