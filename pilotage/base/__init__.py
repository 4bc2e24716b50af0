"""What every part needs: errors, the clock, fsync, the event loop and process control."""
