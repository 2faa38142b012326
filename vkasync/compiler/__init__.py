"""Python source to typed IR, and the passes over it. Private; knows nothing of Vulkan or SPIR-V."""
