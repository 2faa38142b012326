"""What a program needs to serve many submissions in one dispatch, and to talk to the host.

A worker works for one submission, its *tenant*, at a time, so tasks carry no tag. Between dispatches all of a
submission's work lies in contexts or is parked, which lets the host decide alone who runs and who ends.
"""
