"""A task means what the same Python means."""
