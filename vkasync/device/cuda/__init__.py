"""CUDA's view of the GPU that Vulkan has opened, so that both can use the same memory."""
