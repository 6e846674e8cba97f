// The loss kernels' contract. jaxmask/_primitives/cross_entropy.py gives the shapes and meaning.
#pragma once

#include "common/formats.h"

namespace jaxmask {

struct CrossEntropyProblem {
  int64_t rows, classes;
  ElementType type;  // of all but the labels
  Operand logits, labels;
  Operand weights;  // empty for the loss itself; otherwise `out` is its gradient times these
  Operand out;

  // -1 if the row is to be ignored.
  JAXMASK_INLINE int64_t Label(int64_t row) const {
    const int64_t label = Integers(labels, row)[0];
    return label >= 0 && label < classes ? label : -1;
  }
};

void CrossEntropy(const CrossEntropyProblem& problem, Device& device);

}  // namespace jaxmask
