// The selection kernels' contract, and the steps that both devices take.
// jaxmask/_primitives/select.py gives the shapes and their meaning.
#pragma once

#include <cmath>

#include "common/keys.h"
#include "common/sampling.h"

namespace jaxmask {

// A batch of [length, columns] matrices, with length > 0. Each column is a row to select from.
struct Rows {
  int64_t batch, length, columns;
  Operand x;
  Operand where;  // bytes; empty if every element is present
  KeyCodec codec;

  JAXMASK_INLINE int64_t count() const { return batch * columns; }
};

struct SelectProblem {
  Rows rows;
  int64_t slots;         // ranks for each row
  int64_t rank_columns;  // rows.columns, or 1 if the columns share their ranks
  Operand ranks;
  Operand values;
  Operand indices;     // empty if not wanted
  bool propagate_nan;  // a row's first NaN answers every rank
  bool leading;        // the ranks are 0, 1, 2 ..., and there is no `where`
  bool worst_case;     // for tests: take the paths that otherwise need adversarial data

  // -1 if it is out of range.
  JAXMASK_INLINE int64_t Rank(int64_t item, int64_t slot, int64_t column) const {
    return Rank(Integers(ranks, item), slot, column);
  }

  JAXMASK_INLINE int64_t Rank(Integers of_item, int64_t slot, int64_t column) const {
    const int64_t rank = of_item[rank_columns == 1 ? slot : slot * rank_columns + column];
    return rank >= 0 && rank < rows.length ? rank : -1;
  }

  JAXMASK_INLINE bool NeedsPosition(int64_t key) const {
    return !indices.empty() || rows.codec.IsAmbiguous(key);
  }

  JAXMASK_INLINE int64_t Place(int64_t item, int64_t slot, int64_t column) const {
    return (item * slots + slot) * rows.columns + column;
  }

  // Writes one answer. `position` is read only if NeedsPosition(key).
  JAXMASK_INLINE void Answer(int64_t item, int64_t slot, int64_t column, int64_t key,
                             int64_t position) const {
    if (!NeedsPosition(key)) return Write(item, slot, column, rows.codec.Decode(key), 0);
    // Only a rank beyond the present elements can lead here.
    if (position < 0 || position >= rows.length) return AnswerMissing(item, slot, column);
    const int64_t bits =
        rows.codec.IsAmbiguous(key)
            ? LoadBits(rows.x.Item(item), position * rows.columns + column, values.width)
            : rows.codec.Decode(key);
    Write(item, slot, column, bits, position);
  }

  JAXMASK_INLINE void AnswerMissing(int64_t item, int64_t slot, int64_t column) const {
    Write(item, slot, column, rows.codec.missing_bits(), rows.length);
  }

  JAXMASK_INLINE void Write(int64_t item, int64_t slot, int64_t column, int64_t bits,
                            int64_t position) const {
    const int64_t place = Place(item, slot, column);
    StoreBits(values.data, place, values.width, bits);
    if (!indices.empty()) StoreBits(indices.data, place, indices.width, position);
  }
};

// Which elements of rows with one column rank at or before one of select's answers.
struct MarkProblem {
  Rows rows;
  Operand value, index;  // an index outside the row marks nothing
  Operand out;

  template <typename Key>
  struct Last {
    Key key;
    int64_t position;
  };

  template <typename Key>
  JAXMASK_INLINE Last<Key> Cut(int64_t item) const {
    const int64_t position = Integers(index, item)[0];
    if (position < 0 || position >= rows.length) return {kMinKey<Key>, -1};
    return {rows.codec.Encode(static_cast<Key>(Integers(value, item)[0])), position};
  }
};

// The ranks within a sample between which the element of this rank almost surely lies (Floyd and
// Rivest). They can be outside the sample. More `deviations` copy more of the row, and miss less
// often: 3.7 twice in ten thousand, and 4.5 seven times in a million.
JAXMASK_INLINE Range Bracket(int64_t rank, int64_t samples, int64_t length,
                             float deviations = 3.7f) {
  const float share = (rank + 0.5f) / length, centre = share * samples;
  const float margin = deviations * sqrtf(centre * fabsf(1 - share)) + 3;
  return {static_cast<int64_t>(floorf(centre - margin)), static_cast<int64_t>(centre + margin)};
}

void Select(const SelectProblem& problem, Device& device);
void Mark(const MarkProblem& problem, Device& device);

// Counts each row's elements that are present and not NaN. `rows.x` holds floats or bools.
void Tally(const Rows& rows, const Operand& counts, Device& device);

}  // namespace jaxmask
