"""Lists, dicts and sets that tasks share while they grow.

The sizes for the simulator are just enough to outgrow a list's first array and to give a dict its shortcuts. A missing
fence shows there as a race.
"""
