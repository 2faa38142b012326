"""Captured arrays, lists, dicts and sets, which a task reads as tables.

A program depends on a table's type and length, but not on its items. Those are packed behind the program's constants
whenever it is linked, so a change to them needs no new code.
"""
