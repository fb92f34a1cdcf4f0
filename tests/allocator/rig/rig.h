#ifndef BLOCKYARD_TESTS_ALLOCATOR_RIG_RIG_H_
#define BLOCKYARD_TESTS_ALLOCATOR_RIG_RIG_H_

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "allocator/blocks/block.h"
#include "allocator/heap/heap_parts.h"
#include "allocator/heap/heap_services.h"
#include "allocator/heap/miss.h"
#include "allocator/heap/router.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/types.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "driver/kernels.h"
#include "driver/simulated/simulated_driver.h"
#include "driver/simulated/simulated_types.h"
#include "driver/types.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stats/counters.h"
#include "stream/stream_table.h"
#include "stream/timeline.h"
#include "tests/support/status_matchers.h"

namespace blockyard::internal {

// The parts of a heap on the simulated driver, with no lock around them, so a
// test can act between the planning, running and committing of an action. The
// test fails if the driver sees a race, or memory taken from under work.
struct Rig {
  static constexpr size_t kPage = 2 * kMiB;

  explicit Rig(const SimulatedOptions& simulated = {}, int device = 0)
      : driver(simulated),
        parts(nullptr, driver, device, driver.Describe(0).value(),
              {.page_size = kPage}, services) {}
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig() { EXPECT_THAT(driver.violations(), testing::IsEmpty()); }

  // Streams.

  StreamRef NewForeignStream(int device = 0) {
    return driver.CreateStream(device, {}).value();
  }
  StreamRef NewKnownStream(int device = 0) {
    const StreamRef stream = NewForeignStream(device);
    services.known_streams.Set({.stream = stream});
    return stream;
  }
  StreamTable::Identity Identify(StreamRef stream) {
    return parts.streams.Identify(stream, /*device_is_right=*/true).value();
  }
  Timeline& TimelineOf(StreamRef stream) { return *Identify(stream).timeline; }

  // Later work on `stream` ends only at Finish, or when the host waits for it.
  void Stall(StreamRef stream) {
    EXPECT_OK(driver.kernels().Delay(stream, absl::Seconds(1)));
  }
  void Finish(StreamRef stream) { EXPECT_OK(driver.Advance(stream)); }
  void Write(StreamRef stream, Range range) {
    EXPECT_OK(driver.kernels().Stamp(stream, range, 1));
  }

  // Gives the graph's timeline.
  Timeline& BeginCapture(StreamRef stream) {
    EXPECT_OK(driver.kernels().BeginCapture(stream, CaptureMode::kGlobal));
    return *Identify(stream).graph;
  }
  // Fails the test if the capture has been ruined.
  GraphHandle EndCapture(StreamRef stream) {
    return driver.kernels().EndCapture(stream).value();
  }
  void DestroyGraph(GraphHandle graph) {
    EXPECT_OK(driver.kernels().DestroyGraph(graph));
  }

  // Actions.

  absl::StatusOr<Block*> Perform(std::unique_ptr<UnlockedAction> action) {
    if (action == nullptr) return absl::InternalError("there is no action");
    return action->Commit(action->Run(memory.driver));
  }
  // Performs all that the release queue has to do.
  absl::Status Flush() {
    while (true) {
      BLOCKYARD_ASSIGN_OR_RETURN(auto action, memory.releases.Next());
      if (action == nullptr) return absl::OkStatus();
      BLOCKYARD_RETURN_IF_ERROR(Perform(std::move(action)).status());
    }
  }

  // Blocks.

  Router::Target TargetOf(StreamRef stream, PoolId pool = kDefaultPool,
                          SizeKind kind = kLarge) {
    return parts.router.FindTarget(stream, pool, kind).value();
  }
  // Steps through a miss, as a heap would.
  absl::StatusOr<Block*> Ask(size_t bytes, StreamRef stream,
                             PoolId pool = kDefaultPool) {
    const Router::Target target = TargetOf(stream, pool, KindOf(bytes));
    Miss miss(parts, services, target, {.bytes = parts.cache.Rounded(bytes)},
              stream);
    while (true) {
      BLOCKYARD_ASSIGN_OR_RETURN(Answer answer, miss.Next());
      if (answer.action != nullptr) {
        BLOCKYARD_ASSIGN_OR_RETURN(answer.block,
                                   Perform(std::move(answer.action)));
      }
      if (answer.block == nullptr) continue;
      parts.cache.HandOut(answer.block, *target.lane, bytes);
      return answer.block;
    }
  }
  Block* Allocate(size_t bytes, StreamRef stream, PoolId pool = kDefaultPool) {
    return Ask(bytes, stream, pool).value();
  }
  void Record(Block* block, StreamRef stream) {
    EXPECT_OK(parts.router.Record(*block, stream));
  }
  // Gives the block's range, as its record may be gone afterwards.
  Range Free(Block* block) {
    const Range range = block->range();
    parts.cache.Free(block);
    return range;
  }
  // A page that is free in the lane of `stream`, with work still queued on it.
  Block* FreeBusyPage(StreamRef stream, PoolId pool = kDefaultPool) {
    Block* block = Allocate(kPage, stream, pool);
    Stall(stream);
    Write(stream, block->range());
    Free(block);
    return block;
  }

  // Fills `heard` from now on.
  void Listen() {
    EXPECT_OK(services.observers.Add(
        {[](void* events, const Event& event) {
           static_cast<std::vector<Event>*>(events)->push_back(event);
         },
         &heard}));
  }

  SimulatedDriver driver;
  const RelaxedCaptureScope relaxed{driver};
  std::vector<Event> heard;
  HeapServices services{driver};
  HeapParts parts;
  MemoryContext& memory = parts.memory;
  Counters& counters = memory.counters;
  const StreamRef a = NewKnownStream();
  const StreamRef b = NewKnownStream();
};

class RigTest : public testing::Test, protected Rig {};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TESTS_ALLOCATOR_RIG_RIG_H_
