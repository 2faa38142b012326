"""The runtime: it turns calls into submissions, has a backend run them, and gives their outcomes to futures.

`dispatching` is the backend for devices that run shaders. Nothing here knows SPIR-V words or Vulkan structs.
"""
