"""Every task runs exactly once, nobody starves, and nothing leaks, whatever the schedule."""
