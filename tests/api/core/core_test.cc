// The C and C++ APIs, through libblockyard.so on the simulated driver.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <new>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "api/blockyard.h"
#include "api/blockyard.hpp"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/api/core/without_exceptions.h"

namespace blockyard {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr size_t kMiB = size_t{1} << 20;

MATCHER_P2(FailsWith, code, words, "") {
  *result_listener << blockyard_last_error();
  return arg == code &&
         testing::Value(std::string(blockyard_last_error()), HasSubstr(words));
}

Allocator Simulated(const std::string& options = "") {
  return Allocator::Create("driver:simulated," + options);
}

uint64_t Allocated(const Allocator& allocator, int device = 0) {
  return allocator.Stat(device, "allocated_bytes.all.current");
}

TEST(ProcessWideAllocator, ServesTheFixedFunctions) {
  ASSERT_EQ(blockyard_configure(nullptr, "driver:simulated"), BLOCKYARD_OK);
  void* stream = nullptr;
  ASSERT_EQ(blockyard_stream_create(&stream, 1), BLOCKYARD_OK);
  void* ptr = nullptr;
  ASSERT_EQ(blockyard_malloc(&ptr, 64 * kMiB, 1, nullptr), BLOCKYARD_OK);
  void* base = nullptr;
  size_t bytes = 0;
  ASSERT_EQ(
      blockyard_get_base_allocation(static_cast<char*>(ptr) + 5, &base, &bytes),
      BLOCKYARD_OK);
  EXPECT_EQ(base, ptr);
  EXPECT_EQ(bytes, 64 * kMiB);

  EXPECT_EQ(blockyard_record_stream(ptr, stream), BLOCKYARD_OK);
  EXPECT_EQ(blockyard_free(ptr), BLOCKYARD_OK);
  EXPECT_THAT(blockyard_free(ptr),
              FailsWith(BLOCKYARD_ERROR_INVALID_POINTER, "double free"));
  EXPECT_EQ(blockyard_stream_synchronize(stream), BLOCKYARD_OK);
  EXPECT_EQ(blockyard_stream_destroy(stream), BLOCKYARD_OK);
  EXPECT_THAT(blockyard_stream_destroy(stream),
              FailsWith(BLOCKYARD_ERROR_INVALID_ARGUMENT, "destroyed already"));
  EXPECT_EQ(blockyard_empty_cache(1), BLOCKYARD_OK);
  uint64_t value = 0;
  ASSERT_EQ(blockyard_stat(1, "reserved_bytes.all.freed", &value),
            BLOCKYARD_OK);
  EXPECT_EQ(value, 64 * kMiB);
  EXPECT_THAT(blockyard_configure(nullptr, "backing:segments"),
              FailsWith(BLOCKYARD_ERROR_INVALID_STATE, "backing"));
}

TEST(CApi, NamesTheBadArgument) {
  const Allocator allocator = Simulated();
  blockyard_allocator* handle = allocator.get();
  void* ptr = handle;
  EXPECT_THAT(blockyard_allocator_malloc(handle, &ptr, 1, 2, nullptr, 0),
              FailsWith(BLOCKYARD_ERROR_INVALID_DEVICE, "device is 2"));
  EXPECT_EQ(ptr, nullptr);
  EXPECT_THAT(blockyard_allocator_malloc(handle, nullptr, 1, 0, nullptr, 0),
              FailsWith(BLOCKYARD_ERROR_INVALID_ARGUMENT, "ptr is null"));
  EXPECT_THAT(blockyard_allocator_free(handle, static_cast<void*>(&ptr)),
              FailsWith(BLOCKYARD_ERROR_INVALID_POINTER, "foreign pointer"));
  uint64_t value = 0;
  EXPECT_THAT(blockyard_allocator_stat(handle, 0, "reserved", &value),
              FailsWith(BLOCKYARD_ERROR_INVALID_ARGUMENT, "unknown stat"));
  EXPECT_THAT(blockyard_allocator_stream_create(handle, &ptr, 0, 8, 0),
              FailsWith(BLOCKYARD_ERROR_INVALID_ARGUMENT, "flags"));
  EXPECT_THAT(blockyard_capture_end(handle, 0),
              FailsWith(BLOCKYARD_ERROR_INVALID_STATE, "no capture"));
  blockyard_pool pool = 0;
  const blockyard_pool_options unsized = {};
  EXPECT_THAT(blockyard_pool_create(handle, &pool, 0, &unsized),
              FailsWith(BLOCKYARD_ERROR_INVALID_ARGUMENT, "struct_size"));
  EXPECT_THAT(blockyard_allocator_create(&handle, "limt:1"),
              FailsWith(BLOCKYARD_ERROR_INVALID_ARGUMENT, "limt"));
  EXPECT_THAT(blockyard_allocator_create(&handle, "nvtx:true,backing:pages"),
              FailsWith(BLOCKYARD_ERROR_INVALID_ARGUMENT, "backing:segments"));
}

TEST(CApi, ChangesNoOptionIfOneIsWrong) {
  const Allocator allocator = Simulated("limit:1GiB");
  EXPECT_THROW(allocator.Configure("limit:2GiB,slack:much"), Error);
  const char* value = nullptr;
  Check(blockyard_get_option(allocator.get(), "limit", &value));
  EXPECT_STREQ(value, "1073741824");
}

TEST(CApi, WritesOnlyTheFieldsThatAnOlderCallerHas) {
  const Allocator allocator = Simulated();
  const Buffer buffer(1000, {}, allocator);
  blockyard_block_info info = {
      .struct_size = offsetof(blockyard_block_info, id), .id = 99};
  Check(blockyard_get_block_info(allocator.get(), buffer.data(), &info));
  EXPECT_EQ(info.bytes, 1024);
  EXPECT_EQ(info.requested_bytes, 1000);
  EXPECT_EQ(info.id, 99);
}

TEST(CApi, VisitsBlocksThatSumToTheStats) {
  const Allocator allocator = Simulated();
  const Buffer small(1000, {}, allocator);
  const Buffer large(3 * kMiB, {}, allocator);
  std::map<int, size_t> by_state;
  Check(blockyard_visit_blocks(
      allocator.get(), 0,
      [](void* context, const blockyard_block_info* block) {
        (*static_cast<std::map<int, size_t>*>(context))[block->state] +=
            block->bytes;
      },
      &by_state));
  std::map<std::string, uint64_t> stats;
  Check(blockyard_visit_stats(
      allocator.get(), 0,
      [](void* context, const char* name, uint64_t value) {
        (*static_cast<std::map<std::string, uint64_t>*>(context))[name] = value;
      },
      &stats));
  EXPECT_EQ(by_state[BLOCKYARD_BLOCK_LIVE], (3 * kMiB) + 1024);
  EXPECT_EQ(by_state[BLOCKYARD_BLOCK_LIVE] + by_state[BLOCKYARD_BLOCK_FREE],
            stats.at("reserved_bytes.all.current"));
}

TEST(CApi, TellsAnObserverUntilItIsRemoved) {
  const Allocator allocator = Simulated();
  std::vector<int> kinds;
  const auto observe = [](void* context, const blockyard_event* event) {
    static_cast<std::vector<int>*>(context)->push_back(event->kind);
  };
  Check(blockyard_add_observer(allocator.get(), observe, &kinds));
  Buffer(512, {}, allocator).RecordStream(Stream(0, allocator));
  allocator.EmptyCache(0);
  Check(blockyard_remove_observer(allocator.get(), observe, &kinds));
  const Buffer unseen(512, {}, allocator);
  EXPECT_THAT(kinds,
              ElementsAre(BLOCKYARD_EVENT_RESERVE, BLOCKYARD_EVENT_ALLOCATE,
                          BLOCKYARD_EVENT_RECORD, BLOCKYARD_EVENT_FREE,
                          BLOCKYARD_EVENT_RELEASE));
}

TEST(CApi, TellsAnObserverOfHitsAsOfMisses) {
  using Heard = std::tuple<int, int, void*, size_t, void*, uint64_t>;
  const Allocator allocator = Simulated();
  const Stream reader(1, allocator);
  std::vector<Heard> heard;
  const auto observe = [](void* context, const blockyard_event* event) {
    if (event->id == 0) return;
    static_cast<std::vector<Heard>*>(context)->emplace_back(
        event->kind, event->device, event->ptr, event->bytes, event->stream,
        event->id);
  };
  Check(blockyard_add_observer(allocator.get(), observe, &heard));
  for (uint64_t id = 1; id <= 3; ++id) {
    heard.clear();
    void* ptr = nullptr;
    Check(blockyard_allocator_malloc(allocator.get(), &ptr, 100, 1, nullptr,
                                     BLOCKYARD_POOL_DEFAULT));
    Check(blockyard_record_stream_of(allocator.get(), ptr, reader.get(), 1));
    Check(blockyard_allocator_free(allocator.get(), ptr));
    EXPECT_THAT(
        heard, ElementsAre(
                   Heard(BLOCKYARD_EVENT_ALLOCATE, 1, ptr, 100, nullptr, id),
                   Heard(BLOCKYARD_EVENT_RECORD, 1, ptr, 100, reader.get(), id),
                   Heard(BLOCKYARD_EVENT_FREE, 1, ptr, 100, nullptr, id)));
  }
  Check(blockyard_remove_observer(allocator.get(), observe, &heard));
}

TEST(CApi, GivesNoBlockForAHitWhoseObserverThrows) {
  const Allocator allocator = Simulated();
  const Buffer first(512, {}, allocator);
  Check(blockyard_add_observer(
      allocator.get(),
      [](void*, const blockyard_event*) { throw std::runtime_error("no"); },
      nullptr));
  void* ptr = first.data();
  EXPECT_NE(blockyard_allocator_malloc(allocator.get(), &ptr, 512, 0, nullptr,
                                       BLOCKYARD_POOL_DEFAULT),
            BLOCKYARD_OK);
  EXPECT_EQ(ptr, nullptr);
  EXPECT_EQ(Allocated(allocator), 512);
}

TEST(CApi, StopsRetryingForACallbackThatNeverGivesUp) {
  const Allocator allocator = Simulated("limit:0");
  int calls = 0;
  Check(blockyard_set_oom_callback(
      allocator.get(),
      [](void* context, int, size_t, int) {
        return ++*static_cast<int*>(context);
      },
      &calls));
  EXPECT_THROW(Buffer(512, {}, allocator), OutOfMemory);
  EXPECT_EQ(calls, 64);
}

TEST(CApi, RecordsTheDefaultStreamOfAnotherDevice) {
  const Allocator allocator = Simulated();
  Buffer buffer(512, {.device = 0}, allocator);
  buffer.RecordStream({.device = 1});
  buffer.Reset();
  EXPECT_EQ(allocator.Stat(0, "pending_bytes.all.current"), 512);
}

TEST(Buffer, FreesItsBlockOnceWhereverItHasMoved) {
  const Allocator allocator = Simulated();
  Buffer first(512, {}, allocator);
  Buffer second(1024, {}, allocator);
  second = std::move(first);
  EXPECT_EQ(Allocated(allocator), 512);
  EXPECT_EQ(second.size(), 512);
  second.Reset();
  EXPECT_EQ(Allocated(allocator), 0);
}

TEST(Buffer, OutlivesItsAllocatorStreamAndPoolObjects) {
  std::optional<Allocator> allocator = Simulated();
  const Buffer buffer(kMiB, Stream(1, *allocator), Pool(1, *allocator));
  allocator.reset();
  EXPECT_EQ(Allocated(buffer.allocator(), 1), kMiB);
}

TEST(Pool, HasStatsAndACacheOfItsOwn) {
  const Allocator allocator = Simulated();
  const Pool pool(1, allocator);
  Buffer(64 * kMiB, {.device = 1}, allocator).Reset();
  Buffer buffer(32 * kMiB, {.device = 1}, pool);
  EXPECT_EQ(pool.Stat("allocated_bytes.all.current"), 32 * kMiB);
  buffer.Reset();
  pool.EmptyCache();
  EXPECT_EQ(pool.Stat("reserved_bytes.all.current"), 0);
  EXPECT_EQ(pool.Stat("reserved_bytes.all.peak"), 32 * kMiB);
  EXPECT_EQ(allocator.Stat(1, "reserved_bytes.all.current"), 64 * kMiB);

  uint64_t value = 0;
  EXPECT_THAT(
      blockyard_pool_stat(allocator.get(), 1, pool.get(),
                          "allocated_bytes.all.peak", &value),
      FailsWith(BLOCKYARD_ERROR_INVALID_ARGUMENT, "a pool has no stat"));
  for (const int device : {0, 1}) {
    EXPECT_THAT(blockyard_pool_empty_cache(allocator.get(), device, 99),
                FailsWith(BLOCKYARD_ERROR_INVALID_ARGUMENT, "has no pool 99"));
  }
}

TEST(Pool, MayHoldPinnedMemory) {
  const Allocator allocator = Simulated();
  const Pool pool(BLOCKYARD_HOST, allocator);
  void* ptr = nullptr;
  Check(blockyard_pool_host_malloc(allocator.get(), &ptr, 3 * kMiB, nullptr,
                                   pool.get()));
  EXPECT_EQ(pool.Stat("allocated_bytes.all.current"), 3 * kMiB);
  Check(blockyard_allocator_free(allocator.get(), ptr));
  EXPECT_NE(Buffer::Pinned(3 * kMiB, allocator).data(), ptr);
  EXPECT_THROW(
      Pool(BLOCKYARD_HOST, allocator, {.backing = BLOCKYARD_BACKING_PAGES}),
      Error);
}

void Fill(const Buffer& buffer, int value) {
  Check(blockyard_memset(buffer.allocator().get(), buffer.data(), value,
                         buffer.size()));
}

bool Holds(const Buffer& buffer, char value) {
  std::string copy(buffer.size(), 0);
  Check(blockyard_memcpy(buffer.allocator().get(), copy.data(), buffer.data(),
                         buffer.size(), BLOCKYARD_COPY_DEVICE_TO_HOST));
  return copy == std::string(buffer.size(), value);
}

TEST(Pool, PausesAloneAndKeepsItsContentsUnlessTheyAreDiscarded) {
  const Allocator allocator = Simulated();
  const Pool pool(1, allocator);
  const Buffer inside(32 * kMiB, {.device = 1}, pool);
  const Buffer outside(kMiB, {.device = 1}, allocator);
  Fill(inside, 1);
  pool.Pause();
  EXPECT_EQ(pool.Stat("reserved_bytes.all.current"), 0);
  EXPECT_EQ(allocator.Stat(1, "paused_bytes.all.current"), 32 * kMiB);
  EXPECT_EQ(allocator.Stat(1, "backup_bytes"), 32 * kMiB);
  EXPECT_THROW(Fill(inside, 2), Error);
  Fill(outside, 2);
  pool.Resume();
  EXPECT_TRUE(Holds(inside, 1));

  pool.Pause(BLOCKYARD_PAUSE_DISCARD);
  EXPECT_EQ(allocator.Stat(1, "backup_bytes"), 0);
  pool.Resume();
  EXPECT_FALSE(Holds(inside, 1));
}

TEST(Allocator, ResumesItsDefaultPoolOnceThereIsRoom) {
  const Allocator allocator = Simulated("limit:48MiB");
  const Buffer sleeper(32 * kMiB, {}, allocator);
  Fill(sleeper, 1);
  allocator.Pause(0);
  Buffer other(32 * kMiB, {}, Pool(0, allocator));
  EXPECT_THROW(allocator.Resume(0), OutOfMemory);
  other.Reset();
  allocator.Resume(0);
  EXPECT_TRUE(Holds(sleeper, 1));
}

TEST(Allocator, BringsSpilledBlocksBack) {
  const Allocator allocator = Simulated("limit:32MiB,spill:64MiB");
  Buffer first(32 * kMiB, {}, allocator);
  const Buffer spilled(32 * kMiB, {}, allocator);
  Fill(spilled, 1);
  EXPECT_EQ(allocator.Stat(0, "spilled_live_bytes"), 32 * kMiB);
  first.Reset();
  allocator.Unspill(0);
  EXPECT_EQ(allocator.Stat(0, "spilled_live_bytes"), 0);
  EXPECT_TRUE(Holds(spilled, 1));
  EXPECT_THAT(blockyard_unspill(allocator.get(), 9),
              FailsWith(BLOCKYARD_ERROR_INVALID_DEVICE, "9"));
}

TEST(Pausing, SaysWhatIsWrongInTheCApi) {
  const Allocator owner = Simulated();
  blockyard_allocator* const allocator = owner.get();
  const Buffer buffer(kMiB, {}, owner);
  EXPECT_THAT(blockyard_pool_pause(allocator, 0, BLOCKYARD_POOL_DEFAULT, 2),
              FailsWith(BLOCKYARD_ERROR_INVALID_ARGUMENT, "unknown bit"));
  EXPECT_THAT(blockyard_pool_pause(allocator, 0, BLOCKYARD_POOL_LEGACY, 0),
              FailsWith(BLOCKYARD_ERROR_INVALID_STATE, "segments"));
  EXPECT_THAT(blockyard_pool_resume(allocator, 0, 99),
              FailsWith(BLOCKYARD_ERROR_INVALID_ARGUMENT, "no pool 99"));

  Check(blockyard_pool_pause(allocator, 0, BLOCKYARD_POOL_DEFAULT, 0));
  blockyard_block_info block = {.struct_size = sizeof(block)};
  Check(blockyard_get_block_info(allocator, buffer.data(), &block));
  EXPECT_TRUE(block.is_paused);
  void* ptr = nullptr;
  EXPECT_THAT(blockyard_allocator_malloc(allocator, &ptr, 1, 0, nullptr,
                                         BLOCKYARD_POOL_DEFAULT),
              FailsWith(BLOCKYARD_ERROR_INVALID_STATE, "pool 0 of device 0"));
}

TEST(Buffer, MayBePinnedUnderALimitOfItsOwn) {
  const Allocator allocator = Simulated("host_limit:8MiB");
  const Buffer buffer = Buffer::Pinned(6 * kMiB, allocator);
  EXPECT_EQ(Allocated(allocator, BLOCKYARD_HOST), 6 * kMiB);
  EXPECT_EQ(Allocated(allocator), 0);
  EXPECT_THROW(Buffer::Pinned(6 * kMiB, allocator), OutOfMemory);
}

TEST(CApi, HasTheVersionOfItsHeader) {
  const int number = BLOCKYARD_VERSION_NUMBER;
  EXPECT_EQ(std::to_string(number / 10000) + "." +
                std::to_string(number / 100 % 100) + "." +
                std::to_string(number % 100),
            blockyard_version());
}

TEST(CApi, RefusesOnlyTheUnknownFieldsThatAreSet) {
  struct {
    blockyard_pool_options known;
    int later;
  } options = {};
  options.known.struct_size = sizeof(options);
  const Allocator allocator = Simulated();
  blockyard_pool pool = 0;
  const auto create = [&] {
    return blockyard_pool_create(allocator.get(), &pool, 0, &options.known);
  };
  EXPECT_EQ(create(), BLOCKYARD_OK);
  options.later = 1;
  EXPECT_THAT(create(),
              FailsWith(BLOCKYARD_ERROR_UNSUPPORTED, "newer library"));
  options.known.struct_size = SIZE_MAX;
  EXPECT_THAT(create(),
              FailsWith(BLOCKYARD_ERROR_INVALID_ARGUMENT, "struct_size"));
}

TEST(CApi, RefusesAnAlignmentThatItCannotGive) {
  const Allocator allocator = Simulated();
  const Pool whole(0, allocator, {.whole_segments = 1});
  void* ptr = nullptr;
  for (const int device : {0, BLOCKYARD_HOST}) {
    for (const size_t alignment : {size_t{3}, size_t{768}, 4 * kMiB}) {
      EXPECT_THAT(blockyard_aligned_malloc(allocator.get(), &ptr, 1, alignment,
                                           device, nullptr, 0),
                  FailsWith(BLOCKYARD_ERROR_INVALID_ARGUMENT, "alignment is"));
    }
  }
  EXPECT_THAT(blockyard_aligned_malloc(allocator.get(), &ptr, 1, 1024, 0,
                                       nullptr, whole.get()),
              FailsWith(BLOCKYARD_ERROR_INVALID_ARGUMENT, "whole_segments"));
}

TEST(Buffer, IsAlignedAsAskedOnTheDeviceInAPoolOrPinned) {
  const Allocator allocator = Simulated();
  const Pool pool(0, allocator);
  std::vector<Buffer> buffers;
  for (const size_t bytes : {0, 1, 512, 4096, 4096, 65536}) {
    const std::align_val_t alignment{bytes};
    buffers.emplace_back(100, StreamView(), allocator, alignment);
    buffers.emplace_back(100, StreamView(), pool, alignment);
    buffers.push_back(Buffer::Pinned(100, allocator, alignment));
    for (const Buffer& buffer : std::span(buffers).last(3))
      EXPECT_EQ(reinterpret_cast<size_t>(buffer.data()) %
                    std::max<size_t>(bytes, 512),
                0);
  }
  EXPECT_EQ(Allocated(allocator, BLOCKYARD_HOST), 6 * 512);
}

TEST(CApi, GivesTheUsableSizeFromAnyPointerIntoABlock) {
  const Allocator allocator = Simulated();
  Buffer buffer(1000, {}, allocator);
  EXPECT_EQ(buffer.UsableSize(), 1024);
  EXPECT_EQ(Buffer().UsableSize(), 0);
  char* const inside = static_cast<char*>(buffer.data()) + 24;
  size_t bytes = 0;
  Check(blockyard_get_usable_size(allocator.get(), inside, &bytes));
  EXPECT_EQ(bytes, 1000);
  buffer.Reset();
  EXPECT_EQ(blockyard_get_usable_size(allocator.get(), inside, &bytes),
            BLOCKYARD_ERROR_INVALID_POINTER);
}

TEST(CApi, TakesTheCurrentDeviceInEveryCall) {
  constexpr int kCurrent = BLOCKYARD_CURRENT_DEVICE;
  const Allocator allocator = Simulated();
  blockyard_allocator* handle = allocator.get();
  const Buffer first(512, {kCurrent}, allocator);
  Check(blockyard_set_device(handle, 1));
  const Stream stream(kCurrent, allocator);
  const Pool pool(kCurrent, allocator, {.locked = 1});
  const Buffer second(1024, {kCurrent}, allocator);
  const Buffer third(1024, {kCurrent}, allocator, std::align_val_t{4096});
  void* const freed = Buffer(512, {kCurrent}, pool).data();
  EXPECT_EQ(Allocated(allocator, 0), 512);
  EXPECT_EQ(Allocated(allocator, kCurrent), 2048);
  EXPECT_EQ(stream.device(), 1);
  EXPECT_EQ(pool.device(), 1);

  // None of these would take the value as it is.
  const auto on_stat = [](void*, const char*, uint64_t) {};
  blockyard_pool other = 0;
  void* foreign = nullptr;
  uint64_t value = 0;
  size_t bytes = 0;
  int can = 0;
  EXPECT_THAT(
      std::vector<int>(
          {blockyard_allocator_empty_cache(handle, kCurrent),
           blockyard_trim_cache(handle, kCurrent, 1),
           blockyard_set_limit(handle, kCurrent, 1024 * kMiB),
           blockyard_record_stream_of(handle, first.data(), nullptr, kCurrent),
           blockyard_allocator_stream_synchronize(handle, nullptr, kCurrent),
           blockyard_foreign_stream_create(handle, &foreign, kCurrent, 0),
           blockyard_stream_declare(handle, stream.get(), kCurrent, 0),
           blockyard_capture_begin(handle, kCurrent),
           blockyard_capture_end(handle, kCurrent),
           blockyard_pool_create(handle, &other, kCurrent, nullptr),
           blockyard_pool_empty_cache(handle, kCurrent, other),
           blockyard_pool_stat(handle, kCurrent, other,
                               "reserved_bytes.all.peak", &value),
           blockyard_pool_visit_stats(handle, kCurrent, other, on_stat,
                                      nullptr),
           blockyard_pool_pause(handle, kCurrent, other, 0),
           blockyard_pool_resume(handle, kCurrent, other),
           blockyard_pool_release(handle, kCurrent, other),
           blockyard_pool_claim(handle, freed, 512, kCurrent, nullptr,
                                pool.get()),
           blockyard_unspill(handle, kCurrent),
           blockyard_visit_stats(handle, kCurrent, on_stat, nullptr),
           blockyard_reset_peaks(handle, kCurrent),
           blockyard_reset_totals(handle, kCurrent),
           blockyard_visit_blocks(
               handle, kCurrent, [](void*, const blockyard_block_info*) {},
               nullptr),
           blockyard_set_device(handle, kCurrent),
           blockyard_device_synchronize(handle, kCurrent),
           blockyard_memory_info(handle, kCurrent, &bytes, nullptr),
           blockyard_profiler_start(handle, kCurrent),
           blockyard_profiler_stop(handle, kCurrent),
           blockyard_can_access_peer(handle, &can, 0, kCurrent),
           blockyard_enable_peer_access(handle, kCurrent, 0),
           blockyard_disable_peer_access(handle, kCurrent, 0),
           blockyard_memcpy_peer(handle, second.data(), kCurrent, first.data(),
                                 0, 512),
           blockyard_memcpy_peer_async(handle, first.data(), 0, second.data(),
                                       kCurrent, 512, nullptr)}),
      Each(BLOCKYARD_OK));
  EXPECT_EQ(can, 1);
  EXPECT_EQ(allocator.Stat(1, "limit_bytes"), 1024 * kMiB);
}

TEST(Allocator, TrimsTheCacheOfADeviceOrOfPinnedMemory) {
  const Allocator allocator = Simulated();
  for (const int device : {0, BLOCKYARD_HOST}) {
    std::vector<Buffer> buffers(4);
    for (Buffer& buffer : buffers)
      buffer = Buffer(32 * kMiB, {device}, allocator);
    buffers.resize(1);
    allocator.TrimCache(device, 70 * kMiB);
    EXPECT_EQ(allocator.Stat(device, "reserved_bytes.all.current"), 96 * kMiB);
    allocator.TrimCache(device, 0);
    EXPECT_EQ(allocator.Stat(device, "reserved_bytes.all.current"), 32 * kMiB);
  }
}

TEST(CApi, RunsTheCallbacksOfSeveralLibrariesUntilOneHelps) {
  struct Library {
    char name;
    std::string& calls;
    Buffer spare;
  };
  const blockyard_oom_callback release = [](void* context, int, size_t, int) {
    auto& library = *static_cast<Library*>(context);
    library.calls += library.name;
    return std::exchange(library.spare, {}).data() != nullptr ? 1 : 0;
  };
  const Allocator allocator = Simulated("limit:64MiB");
  std::string calls;
  Library program = {'p', calls};
  Library first = {'a', calls, Buffer(64 * kMiB, {}, allocator)};
  Library second = {'b', calls};
  for (Library* library : {&first, &second, &first})
    Check(blockyard_add_oom_callback(allocator.get(), release, library));
  Check(blockyard_set_oom_callback(allocator.get(), release, &program));

  const Buffer served(64 * kMiB, {}, allocator);
  EXPECT_EQ(std::exchange(calls, ""), "pa");
  EXPECT_THROW(Buffer(1, {}, allocator), OutOfMemory);
  EXPECT_EQ(std::exchange(calls, ""), "pab");
  Check(blockyard_set_oom_callback(allocator.get(), nullptr, nullptr));
  Check(blockyard_remove_oom_callback(allocator.get(), release, &first));
  EXPECT_THROW(Buffer(1, {}, allocator), OutOfMemory);
  EXPECT_EQ(calls, "b");
  EXPECT_THAT(blockyard_remove_oom_callback(allocator.get(), release, &first),
              FailsWith(BLOCKYARD_ERROR_INVALID_ARGUMENT, "not been added"));
}

TEST(CApi, RetiresItsOwnStreamOnlyIfItWasDeclared) {
  const Allocator allocator = Simulated();
  void* stream = nullptr;
  Check(blockyard_allocator_stream_create(allocator.get(), &stream, 0, 0, 0));
  for (const unsigned flags : {0, int{BLOCKYARD_STREAM_CAPTURES_ANNOUNCED}}) {
    EXPECT_THAT(
        blockyard_stream_retire(allocator.get(), stream),
        FailsWith(BLOCKYARD_ERROR_INVALID_ARGUMENT, "destroy it instead"));
    EXPECT_EQ(blockyard_stream_declare(allocator.get(), stream, 0, flags),
              BLOCKYARD_OK);
    EXPECT_EQ(blockyard_stream_retire(allocator.get(), stream), BLOCKYARD_OK);
  }
  EXPECT_THAT(blockyard_foreign_stream_destroy(allocator.get(), stream),
              FailsWith(BLOCKYARD_ERROR_INVALID_ARGUMENT, "not foreign"));
  EXPECT_EQ(blockyard_allocator_stream_destroy(allocator.get(), stream),
            BLOCKYARD_OK);
}

TEST(CApi, MakesAStreamThatIsForeignUntilItIsDeclared) {
  const Allocator allocator = Simulated();
  blockyard_allocator* handle = allocator.get();
  void* stream = nullptr;
  Check(blockyard_foreign_stream_create(handle, &stream, 0, 0));
  // Only a known stream can be asked whether it has finished with a block.
  const auto passes_on = [&] {
    allocator.EmptyCache(0);
    const void* freed = Buffer(32 * kMiB, {0, stream}, allocator).data();
    return Buffer(32 * kMiB, {}, allocator).data() == freed;
  };
  EXPECT_FALSE(passes_on());
  Check(blockyard_stream_declare(handle, stream, 0, 0));
  EXPECT_TRUE(passes_on());
  EXPECT_THAT(blockyard_foreign_stream_destroy(handle, stream),
              FailsWith(BLOCKYARD_ERROR_INVALID_ARGUMENT, "retire it first"));
  EXPECT_EQ(blockyard_stream_retire(handle, stream), BLOCKYARD_OK);
  EXPECT_EQ(blockyard_foreign_stream_destroy(handle, stream), BLOCKYARD_OK);
  EXPECT_NE(blockyard_foreign_stream_destroy(handle, stream), BLOCKYARD_OK);
  EXPECT_THAT(blockyard_foreign_stream_destroy(handle, nullptr),
              FailsWith(BLOCKYARD_ERROR_INVALID_ARGUMENT, "default stream"));
}

TEST(WithoutExceptionsDeathTest, AFailureAbortsUnlessTheCallerChecks) {
  EXPECT_EQ(SizeOfCheckedBuffer(kMiB), kMiB);
  EXPECT_EQ(SizeOfCheckedBuffer(100 * kMiB), 0);
  EXPECT_THAT(blockyard_last_error(), HasSubstr("out of memory"));
  EXPECT_EQ(SizeOfBuffer(kMiB), kMiB);
  EXPECT_DEATH(SizeOfBuffer(100 * kMiB), "blockyard: out of memory");
}

TEST(WithoutExceptions, CodeDoesNotStandInForThatOfACallerWhoCatches) {
  EXPECT_NE(CheckWithoutExceptions(), &Check);
}

}  // namespace
}  // namespace blockyard
