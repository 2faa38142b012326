"""Linking programs and running them. Private; knows nothing of SPIR-V words or Vulkan structs."""
