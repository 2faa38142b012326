"""Groups, channels, select, locks, cancellation and deadlocks.

Each program takes a mode, an array for its findings, and two sizes. None can grow much, as lavapipe's compile
time rises steeply with size. A wake-up that is lost shows as `va.Deadlock`, and a missing fence as a race
on the simulator.
"""
