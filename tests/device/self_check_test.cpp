#include "device/check/self_check.h"

#include <cmath>
#include <cstdlib>

#include "base/error.h"
#include "device/check/matmul_probes.h"
#include "device/rig.h"

namespace shoal::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

// A matrix on the emulation, of which the self-check may be told something else.
class SelfCheckOfMatmuls : public ::testing::Test {
 protected:
  ~SelfCheckOfMatmuls() override { unsetenv("SHOAL_EMULATED_CORRUPT"); }

  check::SelfCheck check_of(const Matrix& placed, const Matrix& stored) {
    weight = device->place(placed);
    catalog.note(stored, *weight);
    const check::MatmulUse use = {.facts = &catalog.facts_of(*weight),
                                  .activations = DType::bf16,
                                  .input = {stored.inputs, DType::bf16},
                                  .output = {stored.outputs, DType::bf16},
                                  .max_tokens = 8};
    return {static_cast<GpuDevice&>(*device), use.probes()};
  }

  static Matrix nf4(int64_t outputs, int64_t inputs) {
    return random_matrix(outputs, inputs, {.quantization = Quantization()}, 1);
  }
  static float* scales_of(const Matrix& matrix) {
    return matrix.pieces.front().block_scales().scales.data<float>();
  }

  std::unique_ptr<Backend> backend = open_backend(BackendKind::emulated);
  std::unique_ptr<Device> device = backend->make_device({.scratch_bytes = 8 << 20});
  check::MatrixCatalog catalog{2};
  std::unique_ptr<Weight> weight;
};

// As wide as Molmo-72B's widest input.
TEST_F(SelfCheckOfMatmuls, NoticesOneLostBlockOf462) {
  const Matrix damaged = nf4(16, 462 * kBlockValues);
  for (int64_t row = 0; row < damaged.outputs; ++row) scales_of(damaged)[(row * 462) + 200] = 0;
  EXPECT_THAT([&] { check_of(damaged, nf4(16, damaged.inputs)).run(); },
              ::testing::ThrowsMessage<InputError>(HasSubstr("there is no plainer kernel")));
}

TEST_F(SelfCheckOfMatmuls, PassesRowsOfAnySizeAndACheckpointsOwnNans) {
  const Matrix matrix = nf4(2000, 2 * kBlockValues);
  for (int64_t row = 0; row < matrix.outputs; ++row) {
    for (int64_t block = 0; block < 2; ++block) {
      scales_of(matrix)[(2 * row) + block] *= std::ldexp(1.0F, static_cast<int>(row % 120) - 90);
    }
  }
  scales_of(matrix)[0] = NAN;
  scales_of(matrix)[2] = INFINITY;
  check::SelfCheck check = check_of(matrix, matrix);
  check.run();
  EXPECT_THAT(check.fallbacks(), IsEmpty());
}

TEST_F(SelfCheckOfMatmuls, EndsARunWhoseKernelGoesWrongLater) {
  const Matrix matrix = nf4(64, 128);
  check::SelfCheck check = check_of(matrix, matrix);
  check.run();
  EXPECT_NO_THROW(check.sample());
  setenv("SHOAL_EMULATED_CORRUPT", "multiply", /*overwrite=*/1);
  EXPECT_THAT([&] { check.sample(); },
              ::testing::ThrowsMessage<Interruption>(HasSubstr("self-check failed during the run")));
}

}  // namespace
}  // namespace shoal::testing
