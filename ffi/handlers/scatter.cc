#include "common/scatter.h"

#include "handlers/element_type.h"

namespace jaxmask {
namespace {

using Lengths = ffi::Span<const int64_t>;

// Coordinates come as one array, or as one for each axis. The arrays after the first are `Others`.
using Others = ffi::RemainingArgs;

// The addressed axes are never sharded, so their lengths can be an attribute.
Places DecodePlaces(const Batch& batch, const Buffer& coordinates, Others others, Lengths lengths) {
  if (lengths.size() > kMaxDepth) throw std::logic_error("too many coordinates");
  Places places{};
  places.batch = batch.size();
  places.slots = places.columns = Length(coordinates, -2);
  places.entries = Length(coordinates, -3) * places.columns;
  places.depth = static_cast<int>(lengths.size());
  places.coordinates = batch.View(coordinates);
  places.stride = static_cast<int>(Length(coordinates, -1));
  for (int axis = 0; axis < places.depth; ++axis) {
    places.slots *= places.lengths[axis] = lengths[axis];
    if (places.coordinates.empty()) continue;  // its address may be null
    const int own = axis - places.stride;
    places.axes[axis] = own < 0 ? places.coordinates.data + axis * places.coordinates.width
                                : batch.View(*others.get<Buffer>(own)).data;
  }
  return places;
}

Window DecodeWindow(const Places& places, const Operand& x, int64_t start) {
  return {start, x.item_bytes / x.width / std::max<int64_t>(places.slots, 1)};
}

ScatterProblem Decode(const Batch& batch, const Places& places, const Buffer& updates,
                      const Buffer& out) {
  const int64_t width = Length(updates, -1) / places.columns;
  return {.places = places,
          .width = width,
          .window = {0, width},
          .type = TypeOf(out),
          .reduction = Reduction::kMultiply,
          .include_self = true,
          .deterministic = true,
          .x = {},
          .updates = batch.View(updates),
          .out = batch.View(out)};
}

// Here and in a gather, the unnamed operand only makes the call wait for its check.
ffi::Error ScatterHandler(Device& device, Buffer x, Buffer coordinates, Buffer updates, Buffer,
                          Others others, Result out, Lengths lengths, int64_t start,
                          int64_t reduction, bool include_self, bool deterministic) {
  if (out->element_count() == 0) return ffi::Error::Success();
  const Batch batch(*out, Rank(updates) - 2);
  const Places places = DecodePlaces(batch, coordinates, others, lengths);
  ScatterProblem problem = Decode(batch, places, updates, *out);
  problem.window = DecodeWindow(places, problem.out, start);
  problem.reduction = static_cast<Reduction>(reduction);
  problem.include_self = include_self;
  problem.deterministic = deterministic;
  problem.x = batch.View(x);
  Scatter(problem, device);
  return ffi::Error::Success();
}

ffi::Error GatherHandler(Device& device, Buffer x, Buffer coordinates, Buffer, Others others,
                         Result out, Lengths lengths, int64_t start) {
  if (out->element_count() == 0) return ffi::Error::Success();
  const Batch batch(*out, Rank(*out) - 2);
  const Places places = DecodePlaces(batch, coordinates, others, lengths);
  const Operand from = batch.View(x), rows = batch.View(*out);
  Gather({places, rows.item_bytes / places.entries, DecodeWindow(places, from, start), from, rows},
         device);
  return ffi::Error::Success();
}

ffi::Error PrecedingHandler(Device& device, Buffer coordinates, Buffer updates, Others others,
                            Result out, Result exponents, Lengths lengths) {
  if (out->element_count() == 0) return ffi::Error::Success();
  const Batch batch(*out, Rank(updates) - 2);
  const Places places = DecodePlaces(batch, coordinates, others, lengths);
  Preceding(Decode(batch, places, updates, *out), exponents->typed_data<int32_t>(), device);
  return ffi::Error::Success();
}

ffi::Error CountInvalidHandler(Device& device, Buffer coordinates, Others others, Result counts,
                               Lengths lengths) {
  if (counts->element_count() == 0) return ffi::Error::Success();
  const Batch batch(*counts, Rank(*counts));
  device.Fill(counts->untyped_data(), 0, counts->size_bytes());
  if (coordinates.element_count() > 0) {
    CountInvalid(DecodePlaces(batch, coordinates, others, lengths), batch.View(*counts), device);
  }
  return ffi::Error::Success();
}

JAXMASK_HANDLER("scatter", ScatterHandler,
                Bind()
                    .Arg<Buffer>()
                    .Arg<Buffer>()
                    .Arg<Buffer>()
                    .Arg<Buffer>()
                    .RemainingArgs()
                    .Ret<Buffer>()
                    .Attr<Lengths>("lengths")
                    .Attr<int64_t>("start")
                    .Attr<int64_t>("reduction")
                    .Attr<bool>("include_self")
                    .Attr<bool>("deterministic"));
JAXMASK_HANDLER("gather", GatherHandler,
                Bind()
                    .Arg<Buffer>()
                    .Arg<Buffer>()
                    .Arg<Buffer>()
                    .RemainingArgs()
                    .Ret<Buffer>()
                    .Attr<Lengths>("lengths")
                    .Attr<int64_t>("start"),
                kOnlyLaunches);
JAXMASK_HANDLER(
    "preceding", PrecedingHandler,
    Bind().Arg<Buffer>().Arg<Buffer>().RemainingArgs().Ret<Buffer>().Ret<Buffer>().Attr<Lengths>(
        "lengths"));
JAXMASK_HANDLER("count_invalid", CountInvalidHandler,
                Bind().Arg<Buffer>().RemainingArgs().Ret<Buffer>().Attr<Lengths>("lengths"),
                kOnlyLaunches);

}  // namespace
}  // namespace jaxmask
