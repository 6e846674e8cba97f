#include "common/masks.h"

#include "handlers/handler.h"

namespace jaxmask {
namespace {

TiledMask DecodeMask(const Batch& batch, const Buffer& flags, const Buffer& ends) {
  const TiledMask mask{batch.size(), Length(flags, -1), batch.View(flags), batch.View(ends)};
  if (mask.tiles() != Length(ends, -1)) throw std::logic_error("the counts do not fit the mask");
  return mask;
}

int64_t RowBytes(const Buffer& rows) {
  return Length(rows, -1) * ffi::ByteWidth(rows.element_type());
}

ffi::Error CountHandler(Device& device, Buffer flags, Result ends) {
  if (ends->element_count() > 0)
    CountTiles(DecodeMask(Batch(*ends, Rank(flags) - 1), flags, *ends), device);
  return ffi::Error::Success();
}

ffi::Error ExpandHandler(Device& device, Buffer x, Buffer flags, Buffer ends, Buffer source,
                         Result out) {
  if (out->element_count() == 0) return ffi::Error::Success();
  const Batch batch(*out, Rank(flags) - 1);
  Expand({DecodeMask(batch, flags, ends), RowBytes(source), Length(source, -2), batch.View(x),
          batch.View(source), batch.View(*out)},
         device);
  return ffi::Error::Success();
}

ffi::Error CompactHandler(Device& device, Buffer x, Buffer flags, Buffer ends, Result out,
                          int64_t padding) {
  if (out->element_count() == 0) return ffi::Error::Success();
  const Batch batch(*out, Rank(flags) - 1);
  Compact({DecodeMask(batch, flags, ends), RowBytes(*out), Length(*out, -2), batch.View(x),
           batch.View(*out), padding},
          device);
  return ffi::Error::Success();
}

ffi::Error LocateHandler(Device& device, Buffer flags, Buffer ends, Result out, int64_t padding) {
  if (out->element_count() == 0) return ffi::Error::Success();
  const Batch batch(*out, Rank(flags) - 1);
  Locate({DecodeMask(batch, flags, ends), Length(*out, -1), batch.View(*out), padding}, device);
  return ffi::Error::Success();
}

JAXMASK_HANDLER("count", CountHandler, Bind().Arg<Buffer>().Ret<Buffer>(), kOnlyLaunches);
JAXMASK_HANDLER("expand", ExpandHandler,
                Bind().Arg<Buffer>().Arg<Buffer>().Arg<Buffer>().Arg<Buffer>().Ret<Buffer>(),
                kOnlyLaunches);
JAXMASK_HANDLER(
    "compact", CompactHandler,
    Bind().Arg<Buffer>().Arg<Buffer>().Arg<Buffer>().Ret<Buffer>().Attr<int64_t>("padding"),
    kOnlyLaunches);
JAXMASK_HANDLER("locate", LocateHandler,
                Bind().Arg<Buffer>().Arg<Buffer>().Ret<Buffer>().Attr<int64_t>("padding"),
                kOnlyLaunches);

}  // namespace
}  // namespace jaxmask
