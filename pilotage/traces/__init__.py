"""What a job read and wrote, and whether that still holds. Runs on Python 3.9."""
