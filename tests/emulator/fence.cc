#include "fence.h"

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <random>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include "xla/ffi/api/ffi.h"

namespace emulator {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kFenceBytes = 1024;
constexpr std::byte kPoison{0xa5};

thread_local std::vector<FencedMemory> scratch;

struct Copy {
  void* original;
  bool is_result;
  FencedMemory memory;
};

XLA_FFI_Error* Fail(XLA_FFI_CallFrame* frame, const char* message) {
  XLA_FFI_Error_Create_Args error{XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, message,
                                  XLA_FFI_Error_Code_INTERNAL};
  return frame->api->XLA_FFI_Error_Create(&error);
}

// Calls a handler with a pool of plain threads in place of XLA's. Their number changes from call to
// call, which no result may show, and ThreadSanitizer can see how they start and end.
XLA_FFI_Error* CallWithOwnThreads(XLA_FFI_Handler* handler, XLA_FFI_CallFrame* frame) {
  static std::atomic<unsigned> calls = Seed();
  thread_local int64_t size;
  thread_local std::vector<std::jthread> threads;
  size = std::array{2, 1, 3, 8, 5}[calls++ % 5];

  XLA_FFI_Api api = *frame->api;
  api.XLA_FFI_ThreadPool_NumThreads = [](XLA_FFI_ThreadPool_NumThreads_Args* args) {
    *args->num_threads = size;
    return static_cast<XLA_FFI_Error*>(nullptr);
  };
  api.XLA_FFI_ThreadPool_Schedule = [](XLA_FFI_ThreadPool_Schedule_Args* args) {
    threads.emplace_back(args->task, args->data);
    return static_cast<XLA_FFI_Error*>(nullptr);
  };
  XLA_FFI_CallFrame own = *frame;
  own.api = &api;
  XLA_FFI_Error* error = handler(&own);
  threads.clear();
  return error;
}

XLA_FFI_Error* CallFenced(XLA_FFI_Handler* handler, XLA_FFI_CallFrame* frame) {
  if (frame->extension_start != nullptr) return handler(frame);  // XLA asks for metadata

  std::vector<XLA_FFI_Buffer*> buffers;
  for (void* arg : xla::ffi::Span(frame->args.args, frame->args.size)) {
    buffers.push_back(static_cast<XLA_FFI_Buffer*>(arg));
  }
  for (void* ret : xla::ffi::Span(frame->rets.rets, frame->rets.size)) {
    buffers.push_back(static_cast<XLA_FFI_Buffer*>(ret));
  }
  std::mt19937 choices(Seed() + xla::ffi::AnyBuffer(buffers[0]).size_bytes() * buffers.size());
  const bool misalign = choices() % 3 == 0;

  std::vector<Copy> copies;
  std::vector<void*> originals;
  for (XLA_FFI_Buffer* buffer : buffers) {
    const bool is_result = std::ssize(originals) >= frame->args.size;
    const xla::ffi::AnyBuffer view(buffer);
    const size_t bytes = view.size_bytes(), width = xla::ffi::ByteWidth(view.element_type());
    originals.push_back(buffer->data);
    auto copy = std::ranges::find_if(copies, [&](const Copy& other) {
      return bytes > 0 && other.original == buffer->data && other.memory.size() == bytes;
    });
    if (copy == copies.end()) {
      const size_t offset = misalign ? choices() % 8 * width : 0;
      copy = copies.insert(copy, {buffer->data, false, FencedMemory(bytes, offset)});
      if (!is_result && bytes > 0) std::memcpy(copy->memory.data(), buffer->data, bytes);
    }
    copy->is_result |= is_result;
    buffer->data = copy->memory.data();
  }

  XLA_FFI_Error* error = CallWithOwnThreads(handler, frame);

  for (size_t i = 0; i < buffers.size(); ++i) buffers[i]->data = originals[i];
  const char* fault = nullptr;
  for (const auto& [original, is_result, memory] : copies) {
    if (!memory.Intact()) fault = "out-of-bounds write to a buffer";
    if (memory.size() == 0) continue;
    if (is_result) {
      std::memcpy(original, memory.data(), memory.size());
    } else if (std::memcmp(original, memory.data(), memory.size()) != 0) {
      fault = "write to an input";
    }
  }
  if (!std::ranges::all_of(scratch, &FencedMemory::Intact))
    fault = "out-of-bounds write to scratch";
  scratch.clear();
  return error == nullptr && fault != nullptr ? Fail(frame, fault) : error;
}

// A handler is a bare function pointer, so each fenced one needs a function of its own.
constexpr size_t kSlots = 128;
std::vector<XLA_FFI_Handler*> fenced_handlers;
constexpr auto kTrampolines = []<size_t... kSlot>(std::index_sequence<kSlot...>) {
  return std::array<XLA_FFI_Handler*, kSlots>{
      [](XLA_FFI_CallFrame* frame) { return CallFenced(fenced_handlers[kSlot], frame); }...};
}(std::make_index_sequence<kSlots>{});

}  // namespace

FencedMemory::FencedMemory(size_t bytes, size_t offset) : size_(bytes) {
  const size_t total = bytes + offset + kAlignment + 2 * kFenceBytes;
  allocation_.reset(new std::byte[total]);
  std::fill_n(allocation_.get(), total, kPoison);
  data_ = allocation_.get() + kFenceBytes;
  data_ += -reinterpret_cast<uintptr_t>(data_) % kAlignment + offset;
  // Under AddressSanitizer, reading a fence is caught too.
  ASAN_POISON_MEMORY_REGION(data_ - kFenceBytes, kFenceBytes);
  ASAN_POISON_MEMORY_REGION(data_ + size_, kFenceBytes);
}

bool FencedMemory::Intact() const {
  return std::ranges::all_of(std::array{data_ - kFenceBytes, data_ + size_}, [](std::byte* fence) {
    ASAN_UNPOISON_MEMORY_REGION(fence, kFenceBytes);
    return std::count(fence, fence + kFenceBytes, kPoison) == kFenceBytes;
  });
}

unsigned Seed() {
  static const char* const text = std::getenv("JAXMASK_TEST_SEED");
  return text == nullptr ? 0 : std::atoi(text);
}

void* FencedScratch(size_t bytes) { return scratch.emplace_back(bytes, 0).data(); }

XLA_FFI_Handler* Fence(XLA_FFI_Handler* handler) {
  fenced_handlers.push_back(handler);
  return kTrampolines.at(fenced_handlers.size() - 1);
}

}  // namespace emulator
