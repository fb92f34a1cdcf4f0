#include "benchmarks/transfers/transfers.h"

#include <array>
#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "api/blockyard.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "benchmarks/allocators/device.h"
#include "benchmarks/measures/statistics.h"
#include "benchmarks/results.h"

#ifdef BLOCKYARD_HAS_CUDA_RUNTIME
#include <cuda_runtime_api.h>
#endif

namespace blockyard::benchmarks {
namespace {

using internal::kMiB;

// The calls to beat. Each returns 0 on success.
struct Runtime {
  int (*copy)(void* dst, const void* src, size_t bytes, int direction,
              void* stream) = nullptr;
  int (*allocate_and_free_pinned)(size_t bytes) = nullptr;
};

#ifdef BLOCKYARD_HAS_CUDA_RUNTIME
constexpr Runtime kCudaRuntime = {
    .copy = [](void* dst, const void* src, size_t bytes, int direction,
               void* stream) -> int {
      return cudaMemcpyAsync(dst, src, bytes,
                             static_cast<cudaMemcpyKind>(direction),
                             static_cast<cudaStream_t>(stream));
    },
    .allocate_and_free_pinned = [](size_t bytes) -> int {
      void* block = nullptr;
      const cudaError_t error = cudaHostAlloc(
          &block, bytes, cudaHostAllocPortable | cudaHostAllocMapped);
      return error == cudaSuccess ? cudaFreeHost(block) : error;
    }};
#else
constexpr Runtime kCudaRuntime = {};
#endif

// Times a batch of calls, and gives the nanoseconds of one.
using Turn = std::function<absl::StatusOr<double>()>;

// `call` returns 0 on success. `finish` is timed too.
template <typename Call>
absl::StatusOr<double> TimeBatch(
    int calls, const Call& call,
    const std::function<absl::Status()>& finish = absl::OkStatus) {
  int failures = 0;
  const Clock::time_point start = Clock::now();
  for (int i = 0; i < calls; ++i) failures |= call();
  BLOCKYARD_RETURN_IF_ERROR(finish());
  const double elapsed = Nanoseconds(Clock::now() - start);
  if (failures != 0) {
    return absl::InternalError(std::string("a timed call failed. ") +
                               blockyard_last_error());
  }
  return elapsed / calls;
}

// Takes turns, swapping who goes first, and compares within each round so that
// drift cancels. `theirs` may be empty.
absl::StatusOr<Metrics> Compare(const Turn& ours, const Turn& theirs) {
  constexpr auto kBudget = std::chrono::milliseconds(200);
  constexpr size_t kFewestRounds = 5;
  const std::array<const Turn*, 2> turns = {&ours, &theirs};
  std::array<std::vector<double>, 2> times;
  const auto play = [&](size_t first) -> absl::Status {
    for (const size_t side : {first, 1 - first}) {
      if (!*turns[side]) continue;
      BLOCKYARD_ASSIGN_OR_RETURN(times[side].emplace_back(), (*turns[side])());
    }
    return absl::OkStatus();
  };
  BLOCKYARD_RETURN_IF_ERROR(play(0));
  times = {};  // That was the warm-up.
  const Clock::time_point end = Clock::now() + kBudget;
  for (size_t round = 0; round < kFewestRounds || Clock::now() < end; ++round) {
    BLOCKYARD_RETURN_IF_ERROR(play(round % 2));
  }

  Metrics metrics = {{"blockyard_ns", Median(times[0])}};
  if (!theirs) return metrics;
  std::vector<double> added;
  std::vector<double> speedups;
  for (size_t round = 0; round < times[0].size(); ++round) {
    added.push_back(times[0][round] - times[1][round]);
    speedups.push_back(times[1][round] / times[0][round]);
  }
  metrics["runtime_ns"] = Median(times[1]);
  metrics["added_ns"] = Median(added);
  metrics["speed_over_runtime"] = Median(speedups);
  return metrics;
}

enum class Memory { kDevice, kPinned, kPageable };
enum class StreamKind { kKnown, kForeign, kDefault };

struct CopyCase {
  const char* name;
  Memory from;
  Memory to;
  size_t bytes = 64;
  StreamKind stream = StreamKind::kKnown;
  size_t offset = 0;  // Into both buffers.
};

using enum Memory;
constexpr auto kCopyCases = std::to_array<CopyCase>({
    {"64 B to device", kPinned, kDevice},
    {"64 B to host", kDevice, kPinned},
    {"64 B on device", kDevice, kDevice},
    {"64 B from pageable", kPageable, kDevice},
    {"64 B, foreign stream", kPinned, kDevice, 64, StreamKind::kForeign},
    {"64 B, default stream", kPinned, kDevice, 64, StreamKind::kDefault},
    {"64 B inside blocks", kPinned, kDevice, 64, StreamKind::kKnown, 4 * kMiB},
    {"1 MiB to device", kPinned, kDevice, kMiB},
    {"1 MiB to host", kDevice, kPinned, kMiB},
    {"1 MiB on device", kDevice, kDevice, kMiB},
    {"64 MiB to device", kPinned, kDevice, 64 * kMiB},
    {"64 MiB to host", kDevice, kPinned, 64 * kMiB},
    {"64 MiB on device", kDevice, kDevice, 64 * kMiB},
});

absl::StatusOr<void*> NewStream(Device& device, StreamKind kind) {
  if (kind == StreamKind::kDefault) return nullptr;
  return kind == StreamKind::kKnown ? device.NewStream()
                                    : device.NewForeignStream();
}

// A small copy's figure is the time to queue it; a large one's, to finish it.
absl::StatusOr<Metrics> MeasureCopy(Device& device, const Runtime& runtime,
                                    const CopyCase& test) {
  blockyard_allocator* const instance = device.instance();
  BLOCKYARD_ASSIGN_OR_RETURN(void* const stream,
                             NewStream(device, test.stream));
  const size_t size = test.offset + test.bytes;
  std::vector<char> pageable(test.from == kPageable ? size : 0);
  // Blocks go with the instance.
  const auto allocate = [&](Memory memory) -> absl::StatusOr<void*> {
    void* buffer = pageable.data();
    if (memory != kPageable) {
      BLOCKYARD_RETURN_IF_ERROR(ToStatus(
          memory == kPinned
              ? blockyard_host_malloc(instance, &buffer, size)
              : blockyard_allocator_malloc(instance, &buffer, size, 0, stream,
                                           BLOCKYARD_POOL_DEFAULT)));
    }
    return static_cast<char*>(buffer) + test.offset;
  };
  BLOCKYARD_ASSIGN_OR_RETURN(void* const dst, allocate(test.to));
  BLOCKYARD_ASSIGN_OR_RETURN(const void* const src, allocate(test.from));
  int direction = BLOCKYARD_COPY_DEVICE_TO_DEVICE;
  if (test.from != kDevice) direction = BLOCKYARD_COPY_HOST_TO_DEVICE;
  if (test.to != kDevice) direction = BLOCKYARD_COPY_DEVICE_TO_HOST;

  const auto wait = [&] {
    return ToStatus(
        blockyard_allocator_stream_synchronize(instance, stream, 0));
  };
  const int calls = test.bytes > kMiB ? 2 : 32;
  const auto turn_of = [&](auto copy) -> Turn {
    return [&, copy]() -> absl::StatusOr<double> {
      if (test.bytes >= kMiB) return TimeBatch(calls, copy, wait);
      absl::StatusOr<double> time = TimeBatch(calls, copy);
      BLOCKYARD_RETURN_IF_ERROR(wait());
      return time;
    };
  };
  const Turn ours = turn_of([&] {
    return blockyard_memcpy_async(instance, dst, src, test.bytes, direction,
                                  stream);
  });
  const Turn theirs = turn_of(
      [&] { return runtime.copy(dst, src, test.bytes, direction, stream); });
  return Compare(ours, runtime.copy == nullptr ? Turn() : theirs);
}

absl::StatusOr<Metrics> MeasurePinned(Device& device, const Runtime& runtime,
                                      size_t bytes) {
  blockyard_allocator* const instance = device.instance();
  const Turn ours = [&] {
    return TimeBatch(1000, [&] {
      void* block = nullptr;
      const int code = blockyard_host_malloc(instance, &block, bytes);
      return code | blockyard_allocator_free(instance, block);
    });
  };
  const Turn theirs = [&] {
    return TimeBatch(1,
                     [&] { return runtime.allocate_and_free_pinned(bytes); });
  };
  return Compare(ours,
                 runtime.allocate_and_free_pinned == nullptr ? Turn() : theirs);
}

}  // namespace

std::vector<Task> TransferTasks(const std::string& driver) {
  std::vector<Task> tasks;
  const auto add = [&](const char* name, auto measure, auto argument) {
    tasks.push_back(
        {"transfers", name, [=]() -> absl::StatusOr<Metrics> {
           BLOCKYARD_ASSIGN_OR_RETURN(const std::unique_ptr<Device> device,
                                      Device::Open("driver:" + driver));
           return measure(*device, driver == "cuda" ? kCudaRuntime : Runtime{},
                          argument);
         }});
  };
  for (const CopyCase& test : kCopyCases) add(test.name, MeasureCopy, test);
  add("pinned 1 MiB, get and free", MeasurePinned, kMiB);
  add("pinned 16 MiB, get and free", MeasurePinned, 16 * kMiB);
  return tasks;
}

}  // namespace blockyard::benchmarks
