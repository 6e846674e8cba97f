// Runs every CPU kernel on seeded random problems, and prints a digest of each result. Any two
// builds must print the same. It needs no XLA, which does not run on a CPU without AVX.
#include <cmath>
#include <cstdio>
#include <deque>
#include <random>
#include <span>
#include <vector>

#include "common/cross_entropy.h"
#include "common/masks.h"
#include "common/quantize.h"
#include "common/scatter.h"
#include "common/select.h"
#include "cpu/device.h"

namespace jaxmask {
namespace {

std::mt19937_64 rng;
std::deque<std::vector<std::byte>> buffers;

int64_t Length(int bits) {
  const int64_t most = int64_t{1} << rng() % (bits + 1);
  return 1 + rng() % most;
}

template <typename Draw>
Operand Make(int64_t items, int64_t count, int width, Draw draw) {
  std::byte* const data = buffers.emplace_back(items * count * width).data();
  for (int64_t i = 0; i < items * count; ++i) StoreBits(data, i, width, draw());
  return {data, count * width, items, 1, width};
}

Operand Random(int64_t items, int64_t count, int width) {
  return Make(items, count, width, std::ref(rng));
}

void Print(const char* kernel, const Operand& result) {
  uint64_t digest = 0;
  for (std::byte byte : std::span(result.data, result.items * result.item_bytes)) {
    digest = Hash(digest ^ static_cast<uint64_t>(byte));
  }
  std::printf("%s %016llx\n", kernel, static_cast<unsigned long long>(digest));
}

void Masks(int width, Device& device) {
  const int64_t length = Length(16), size = Length(16), odds = Length(5);
  const int64_t row = rng() % 2 ? 1 : Length(5);
  TiledMask mask{2, length, Make(2, length, 1, [&] { return rng() % odds == 0; }), {}};
  mask.ends = Random(2, mask.tiles(), 4);
  CountTiles(mask, device);
  const Operand x = Random(2, length * row, width), packed = Random(2, size * row, width);
  const Operand out = Random(2, length * row, width), positions = Random(2, size, 4);
  Expand({mask, row * width, size, x, packed, out}, device);
  Compact({mask, row * width, size, x, packed, 0}, device);
  Locate({mask, size, positions, -1}, device);
  Print("expand", out), Print("compact", packed), Print("locate", positions);
}

void Selection(int width, Device& device) {
  constexpr int64_t kTops[] = {0x7c, 0x7f80, 0x7f800000, 0x7ff0000000000000};
  const int64_t length = Length(16), columns = rng() % 2 ? 1 : Length(5);
  const int64_t batch = length > 300 ? 1 : Length(6), slots = std::min(length, Length(5));
  const int64_t top = rng() % 2 ? 0 : kTops[std::countr_zero(unsigned(width))];
  const bool leading = rng() % 2, largest = rng() % 2;
  const uint64_t kept_bits = rng() % 3 ? ~0ull : 3;
  const Operand x = Make(batch, length * columns, width, [&] { return rng() & kept_bits; });
  const Rows rows{batch, length, columns, x, {}, KeyCodec(width, top, false, largest)};
  int64_t next = 0;
  const Operand ranks = Make(1, slots, 4, [&] { return leading ? next++ : rng() % length; });
  const Operand values = Random(batch, slots * columns, width);
  const Operand indices = Random(batch, slots * columns, 4);
  Select({rows, slots, 1, ranks, values, indices, false, leading, false}, device);
  Print("select values", values), Print("select indices", indices);
  if (columns > 1) return;
  const Operand marks = Random(batch, length, 1);
  Mark({rows, values, indices, marks}, device);
  Print("mark", marks);
}

void Quantization(int width, Device& device) {
  const int64_t count = Length(14);
  const Operand x = Make(count, 1, 4, [] { return BitCast<int32_t>(rng() % 9999 / 8.f - 600); });
  const Operand reciprocal = Make(1, 1, 4, [] { return BitCast<int32_t>(rng() % 9 / 4.f); });
  const Operand zero_point = Make(1, 1, 4, [] { return rng() % 99; }),
                out = Random(count, 1, width);
  Quantize({count, {ElementType::kSigned, width}, x, reciprocal, zero_point, out}, device);
  Print("quantize", out);
}

void Scatters(int width, Device& device) {
  const int64_t entries = Length(14), length = Length(10), row = Length(7);
  const int depth = 1 + rng() % 5, stride = rng() % 2 ? depth : 1;
  const bool is_float = width == 2 || width == 4 ? rng() % 2 : false;
  const ElementType type{is_float ? ElementType::kFloat : ElementType::kSigned, width,
                         rng() % 2 ? 7 : 10};
  // Floats near 1 that are only added or compared, since a NaN's payload is up to the CPU.
  const auto draw = [&] {
    return is_float ? (width == 4 ? 0x3f000000 : 0x3c00) + rng() % 999 : rng();
  };
  const Reduction op =
      is_float ? std::array{Reduction::kAdd, Reduction::kMax, Reduction::kMean}[rng() % 3]
               : static_cast<Reduction>(rng() % 10);
  Places places{1, entries, length << (depth - 1), 1, depth, {length, 2, 2, 2, 2}, {}, stride, {}};
  for (int first = depth - stride; first >= 0; first -= stride) {
    int64_t drawn = 0;
    const Operand& array = places.coordinates = Make(1, entries * stride, 4 << entries % 2, [&] {
      const int64_t own = places.lengths[first + drawn++ % stride];
      return static_cast<int64_t>(rng() % (2 * own + 1)) - own;
    });
    for (int i = 0; i < stride; ++i) places.axes[first + i] = array.data + i * array.width;
  }
  const int64_t spare = op == Reduction::kMean || rng() % 2 ? 0 : Length(3);
  const Window window{spare / 2, row + spare};
  const Operand x = Make(1, places.slots * window.pitch, width, draw), counts = Random(1, 1, 4);
  const Operand updates = Make(1, entries * row, width, draw);
  Scatter({places, row, window, type, op, true, true, x, updates, x}, device);
  CountInvalid(places, counts, device);
  Print("scatter", x), Print("count_invalid", counts);
  const Operand rows = Random(1, entries * row, width);
  Gather({places, row * width, window, x, rows}, device);
  Print("gather", rows);
}

// The order of a sum depends on the vector's width, so this one checks its own result.
void Loss(Device& device) {
  const int64_t rows = Length(6), classes = Length(9);
  const Operand logits =
      Make(rows, classes, 4, [] { return BitCast<int32_t>(rng() % 999 / 99.f); });
  const Operand labels = Make(rows, 1, 4, [&] { return rng() % classes; });
  const Operand ones = Make(1, 1, 4, [] { return BitCast<int32_t>(1.f); });
  const Operand out = Random(rows, classes, 4);
  CrossEntropy({rows, classes, {ElementType::kFloat, 4}, logits, labels, ones, out}, device);
  for (int64_t row = 0; row < rows; ++row) {
    double sum = 0;
    for (float logit : std::span(logits.Item<float>(row), classes)) sum += std::exp(double{logit});
    for (int64_t i = 0; i < classes; ++i) {
      const double exact =
          std::exp(double{logits.Item<float>(row)[i]}) / sum - (i == *labels.Item<int32_t>(row));
      if (!(std::abs(out.Item<float>(row)[i] - exact) < 1e-5))
        throw std::logic_error("wrong gradient");
    }
  }
}

}  // namespace
}  // namespace jaxmask

int main() {
  jaxmask::Device device([] { return 3; }, [](std::function<void()> task) { task(); });
  for (int round = 0; round < 400; ++round) {
    const int width = 1 << round % 4;
    jaxmask::Masks(width, device);
    jaxmask::Selection(width, device);
    jaxmask::Scatters(width, device);
    jaxmask::Quantization(std::min(width, 4), device);
    jaxmask::Loss(device);
    jaxmask::buffers.clear();
  }
}
