// Arrays arrive as addresses in the push constants.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require

layout(buffer_reference, buffer_reference_align = 4) restrict buffer Ints { int at[]; };
layout(buffer_reference, buffer_reference_align = 4) restrict buffer Uints { uint at[]; };
layout(buffer_reference, buffer_reference_align = 4) restrict buffer Floats { float at[]; };
layout(buffer_reference, buffer_reference_align = 16) restrict buffer Vectors { vec4 at[]; };
