"""Groups, channels, select, locks, cancellation and deadlocks.

Each module has one program, which takes a mode, an array for its findings, and two sizes. A wake-up that is
lost shows as `va.Deadlock`, and a missing fence as a race on the simulator.
"""
