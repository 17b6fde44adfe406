// What every shader asks of the language. It must come first.
//
// No shader uses subgroup operations, so none depends on a subgroup's width. Threads cooperate
// through shared memory alone.

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_EXT_spirv_intrinsics : require

// SignedZeroInfNanPreserve for 32 bits, with its capability. Masks rely on infinities.
spirv_execution_mode(capabilities = [4466], 4461, 32);

#define INFINITY uintBitsToFloat(0x7f800000u)
#define NAN uintBitsToFloat(0x7fc00000u)
const float LOWEST_FLOAT = -3.4028234e38;
const uint SIGN_BIT = 0x80000000u;
