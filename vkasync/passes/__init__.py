"""Transformations of the IR, from tasks with awaits to the code of a state machine."""
