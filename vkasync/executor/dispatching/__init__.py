"""The backend for devices that run shaders.

A submission becomes a *tenant* of its program's queue. The scheduler launches a dispatch for each queue that has
work, with a batch of entries, and learns through the dispatch's mailbox what became of them.
"""
