#include "common/cross_entropy.h"

#include "handlers/element_type.h"

namespace jaxmask {
namespace {

ffi::Error Run(Device& device, Buffer logits, Buffer labels, const Buffer* weights, Buffer out) {
  if (out.element_count() == 0) return ffi::Error::Success();
  const Batch batch(out, Rank(labels));
  CrossEntropy({batch.size(), Length(logits, -1), TypeOf(logits), batch.View(logits),
                batch.View(labels), weights ? batch.View(*weights) : Operand{}, batch.View(out)},
               device);
  return ffi::Error::Success();
}

ffi::Error LossHandler(Device& device, Buffer logits, Buffer labels, Result out) {
  return Run(device, logits, labels, nullptr, *out);
}

ffi::Error GradientHandler(Device& device, Buffer logits, Buffer labels, Buffer weights,
                           Result out) {
  return Run(device, logits, labels, &weights, *out);
}

JAXMASK_HANDLER("cross_entropy", LossHandler, Bind().Arg<Buffer>().Arg<Buffer>().Ret<Buffer>(),
                kOnlyLaunches);
JAXMASK_HANDLER("cross_entropy_gradient", GradientHandler,
                Bind().Arg<Buffer>().Arg<Buffer>().Arg<Buffer>().Ret<Buffer>(), kOnlyLaunches);

}  // namespace
}  // namespace jaxmask
