"""Submissions that share dispatches keep apart, and tasks and the host hear each other."""
