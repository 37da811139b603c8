#pragma once

namespace shoal::cpu {

struct Kernels;

// Each file in this folder is compiled once per instruction set. These put the versions for Highway's
// current choice into `kernels`, or leave it alone if that choice has no vectors.
void install_dot_matmul(Kernels& kernels);
void install_fours_matmul(Kernels& kernels);
void install_short_matmul(Kernels& kernels);
void install_float_matmul(Kernels& kernels);
void install_narrow_dense(Kernels& kernels);
void install_narrow_bytes(Kernels& kernels);
void install_lora(Kernels& kernels);
void install_attention(Kernels& kernels);
void install_wide_attention(Kernels& kernels);
void install_short_attention(Kernels& kernels);
void install_delta_rule(Kernels& kernels);
void install_rows(Kernels& kernels);

}  // namespace shoal::cpu
