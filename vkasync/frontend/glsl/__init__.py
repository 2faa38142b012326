"""Users' GLSL functions. glslang turns them into SPIR-V, which is translated into IR at each call.

As IR they are like a plain Python function: inlined, preempted, checked, and run by the simulator. Only what
glslang emits without optimising is understood.
"""
