"""`Device` on Vulkan.

Importing a module of this package loads the Vulkan loader, and raises `OSError` where there is none, so
`device.selection` does it as late as it can.
"""
