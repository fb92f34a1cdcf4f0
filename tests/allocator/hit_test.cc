// A cache hit calls neither the driver nor the host's allocator.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <random>
#include <vector>

#include "allocator/allocator.h"
#include "allocator/options.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/range.h"
#include "driver/simulated/simulated_driver.h"
#include "driver/types.h"
#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"

namespace {

std::atomic<uint64_t> host_allocations = 0;

}  // namespace

void* operator new(size_t bytes) {
  ++host_allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}

namespace blockyard::internal {
namespace {

struct Cost {
  uint64_t driver_calls = 0;
  uint64_t host_allocations = 0;
};

class Hit : public testing::TestWithParam<Backing> {
 protected:
  static constexpr int kBlocks = 100;

  // Blocks of many sizes, freed so that they split and merge on either side.
  Cost Cycle(StreamRef stream) {
    std::vector<Address> blocks(kBlocks);
    const Cost before = {driver_.call_count(), host_allocations};
    bool ok = true;
    for (size_t i = 0; i < kBlocks; ++i) {
      blocks[i] = allocator_.Allocate((i * i * 1000) + 1, stream).value_or(0);
      ok = ok && blocks[i] != 0;
    }
    for (size_t i = 0; i < kBlocks; ++i) {
      ok = allocator_.Free(blocks[i * 7 % kBlocks]).ok() && ok;
    }
    const Cost cost = {driver_.call_count() - before.driver_calls,
                       host_allocations - before.host_allocations};
    EXPECT_TRUE(ok);
    return cost;
  }

  Cost WarmCycle(StreamRef stream) {
    const Cost cold = Cycle(stream);
    EXPECT_GT(cold.driver_calls, 0);
    EXPECT_GT(cold.host_allocations, 0);
    return Cycle(stream);
  }

  SimulatedDriver driver_;
  Allocator allocator_{driver_, {.backing = GetParam()}};
};

INSTANTIATE_TEST_SUITE_P(Backings, Hit,
                         testing::Values(Backing::kPages, Backing::kSegments),
                         [](const auto& info) {
                           return info.index == 0 ? "pages" : "segments";
                         });

TEST_P(Hit, IsFreeOnTheLegacyStream) {
  const Cost cost = WarmCycle({});
  EXPECT_EQ(cost.driver_calls, 0);
  EXPECT_EQ(cost.host_allocations, 0);
}

TEST_P(Hit, IsFreeOnAStreamWhoseCapturesAreAnnounced) {
  ASSERT_OK_AND_ASSIGN(const StreamRef stream, driver_.CreateStream(0, {}));
  ASSERT_OK(allocator_.DeclareStream(stream, /*announced=*/true));
  const Cost cost = WarmCycle(stream);
  EXPECT_EQ(cost.driver_calls, 0);
  EXPECT_EQ(cost.host_allocations, 0);

  ASSERT_OK(allocator_.BeginCapture(0));
  EXPECT_GE(Cycle(stream).driver_calls, kBlocks);
  ASSERT_OK(allocator_.EndCapture(0));
  EXPECT_EQ(Cycle(stream).driver_calls, 0);
}

TEST_P(Hit, AsksAboutCaptureOnOtherKnownStreams) {
  ASSERT_OK_AND_ASSIGN(const StreamRef stream, allocator_.CreateStream(0));
  EXPECT_EQ(WarmCycle(stream).driver_calls, kBlocks);
}

TEST_P(Hit, AlsoAsksAForeignStreamForItsId) {
  ASSERT_OK_AND_ASSIGN(const StreamRef stream, driver_.CreateStream(0, {}));
  EXPECT_EQ(WarmCycle(stream).driver_calls, 2 * kBlocks);
}

TEST_P(Hit, StaysTheRuleAmongThousandsOfStreams) {
  constexpr size_t kStreams = 2000;
  constexpr size_t kRequests = 400'000;
  std::vector<StreamRef> streams(kStreams);
  for (StreamRef& stream : streams) {
    stream = allocator_.CreateStream(0, {}, /*announced=*/true).value();
  }
  std::vector<Address> blocks(10 * kStreams);
  std::minstd_rand random(1);
  uint64_t calls_before = 0;
  for (size_t i = 0; i < kRequests; ++i) {
    if (i == kRequests / 2) calls_before = driver_.call_count();
    const size_t slot = i < blocks.size() ? i : random() % blocks.size();
    ASSERT_OK(allocator_.Free(blocks[slot]));
    ASSERT_OK_AND_ASSIGN(blocks[slot],
                         allocator_.Allocate(1 + (random() % (8 * kKiB)),
                                             streams[slot % kStreams]));
  }
  EXPECT_LT(driver_.call_count() - calls_before, kRequests / 200);
  const Counters counters = allocator_.Stats(0).value();
  EXPECT_LE(counters.reserved_bytes.peak(),
            (counters.allocated_bytes.peak() * 3 / 2) + (kStreams * 70 * kKiB));
}

}  // namespace
}  // namespace blockyard::internal
