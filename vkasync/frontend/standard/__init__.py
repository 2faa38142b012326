"""The functions of Python, `math` and NumPy that a task can call, and random numbers."""
