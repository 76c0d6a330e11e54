"""Small pieces that every running part uses: timers, counters, and the log of failures."""
