"""`va.tile`. A tile is a set of ordinary scalars in each lane, so awaits and preemption need nothing more for it.

Every operation begins with `layouts.require_uniform`. Lanes exchange elements by shuffles, or through one shared
buffer that holds nothing between operations.
"""
