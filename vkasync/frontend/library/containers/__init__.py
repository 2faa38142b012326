"""The methods of lists, deques, dicts and sets, and `heapq`. They stand on the few operations in `storage`."""
