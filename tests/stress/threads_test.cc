// Eight threads on sixteen streams stamp and verify every block, under a limit
// so tight that memory keeps changing hands.

#include <cstddef>
#include <cstdint>
#include <iostream>
#include <mutex>
#include <optional>
#include <random>
#include <shared_mutex>
#include <thread>
#include <utility>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "base/status_macros.h"
#include "gtest/gtest.h"
#include "tests/properties/event_checker.h"
#include "tests/scenarios/scenario.h"

ABSL_FLAG(absl::Duration, duration, absl::Seconds(2), "Of each case");

namespace blockyard::internal {
namespace {

constexpr uint32_t kThreads = 8;
constexpr size_t kBlocksPerThread = 5;
constexpr int kLeastSteps = 300;

struct Stamped {
  Range range;
  StreamRef stream;
  uint32_t word = 0;
};

struct Shared {
  Allocator& allocator;
  Kernels& kernels;
  size_t captures_per_mille = 0;
  std::vector<StreamRef> streams;  // Two for each thread.
  // Keeps this test's own waits apart from graph launches, which CUDA does not.
  // The allocator's calls get no such help.
  std::shared_mutex launches;
  std::mutex mutex;
  std::optional<Stamped> parcel;  // On its way to another thread.
};

class Worker {
 public:
  Worker(Shared& shared, uint32_t index)
      : shared_(shared),
        allocator_(shared.allocator),
        driver_(allocator_.driver()),
        kernels_(shared.kernels),
        index_(index),
        word_(index << 28),
        random_(index) {}

  absl::Status Run(absl::Time end) {
    BLOCKYARD_ASSIGN_OR_RETURN(event_, driver_.CreateEvent(0));
    for (int step = 0; step < kLeastSteps || absl::Now() < end; ++step) {
      BLOCKYARD_RETURN_IF_ERROR(Step());
    }
    for (const Stamped& block : blocks_) {
      BLOCKYARD_RETURN_IF_ERROR(VerifyAndFree(block));
    }
    return driver_.DestroyEvent(0, event_);
  }

 private:
  size_t Below(size_t bound) { return random_() % bound; }
  StreamRef AnyStream() {
    return shared_.streams[Below(shared_.streams.size())];
  }
  StreamRef OwnStream() { return shared_.streams[2 * index_ + Below(2)]; }

  absl::Status Step() {
    if (Below(1000) < shared_.captures_per_mille) return CaptureAndReplay();
    const size_t draw = Below(1000);
    if (draw < 1) return allocator_.EmptyCache(Below(2) == 0 ? 0 : kHostDevice);
    if (draw < 3) return allocator_.TakeSnapshot().status();
    if (draw < 15) return UseShortLivedStream();
    if (draw < 25) return driver_.SynchronizeStream(OwnStream());
    if (draw < 60) return UsePinned();
    if (draw < 200) return kernels_.Delay(OwnStream(), absl::Microseconds(200));
    if (draw < 300) return SwapWithAnotherThread();
    if (blocks_.size() == kBlocksPerThread) {
      std::swap(blocks_[Below(blocks_.size())], blocks_.back());
      BLOCKYARD_RETURN_IF_ERROR(VerifyAndFree(blocks_.back()));
      blocks_.pop_back();
    }
    BLOCKYARD_ASSIGN_OR_RETURN(const auto block,
                               Make(Below(4) == 0 ? AnyStream() : OwnStream()));
    if (block.has_value()) blocks_.push_back(*block);
    return absl::OkStatus();
  }

  // Gives nothing if out of memory.
  absl::StatusOr<std::optional<Stamped>> Make(StreamRef stream) {
    const size_t bytes = 4 + Below(Below(4) == 0 ? kMiB : 24 * kMiB);
    const absl::StatusOr<Address> address = allocator_.Allocate(bytes, stream);
    if (absl::IsResourceExhausted(address.status())) return std::nullopt;
    BLOCKYARD_RETURN_IF_ERROR(address.status());
    const Stamped block = {{*address, bytes}, stream, ++word_};
    BLOCKYARD_RETURN_IF_ERROR(kernels_.Stamp(stream, block.range, block.word));
    return block;
  }

  absl::Status Follow(StreamRef waiter, StreamRef leader) {
    BLOCKYARD_RETURN_IF_ERROR(driver_.RecordEvent(event_, leader));
    const std::shared_lock lock(shared_.launches);
    return driver_.WaitForEvent(waiter, event_);
  }

  absl::Status Verify(const Stamped& block, StreamRef reader) {
    if (reader != block.stream) {
      BLOCKYARD_RETURN_IF_ERROR(Follow(reader, block.stream));
      BLOCKYARD_RETURN_IF_ERROR(
          allocator_.RecordStream(block.range.begin, reader.handle));
    }
    return kernels_.Verify(reader, block.range, block.word);
  }

  absl::Status VerifyAndFree(const Stamped& block) {
    BLOCKYARD_RETURN_IF_ERROR(
        Verify(block, Below(3) == 0 ? AnyStream() : block.stream));
    return allocator_.Free(block.range.begin);
  }

  absl::Status SwapWithAnotherThread() {
    if (blocks_.empty()) return absl::OkStatus();
    const std::scoped_lock lock(shared_.mutex);
    const std::optional<Stamped> received =
        std::exchange(shared_.parcel, blocks_.back());
    blocks_.pop_back();
    if (received.has_value()) blocks_.push_back(*received);
    return absl::OkStatus();
  }

  absl::Status UsePinned() {
    constexpr size_t kBytes = 4 * kKiB;
    const StreamRef stream = OwnStream();
    BLOCKYARD_ASSIGN_OR_RETURN(const Address address,
                               allocator_.AllocatePinned(kBytes));
    BLOCKYARD_RETURN_IF_ERROR(
        kernels_.Stamp(stream, {address, kBytes}, ++word_));
    BLOCKYARD_RETURN_IF_ERROR(
        kernels_.Verify(stream, {address, kBytes}, word_));
    return allocator_.FreeOnStream(address, stream.handle);
  }

  // Its handle soon comes back, perhaps on another thread.
  absl::Status UseShortLivedStream() {
    const bool foreign = Below(2) == 0;
    BLOCKYARD_ASSIGN_OR_RETURN(
        const StreamRef stream,
        foreign ? driver_.CreateStream(0, {}) : allocator_.CreateStream(0));
    BLOCKYARD_RETURN_IF_ERROR(UseScratch(stream));
    return foreign ? driver_.DestroyStream(stream)
                   : allocator_.DestroyStream(stream.handle);
  }

  absl::Status UseScratch(StreamRef stream) {
    BLOCKYARD_ASSIGN_OR_RETURN(const auto block, Make(stream));
    BLOCKYARD_RETURN_IF_ERROR(kernels_.Delay(stream, absl::Microseconds(200)));
    if (!block.has_value()) return absl::OkStatus();
    BLOCKYARD_RETURN_IF_ERROR(Verify(*block, stream));
    return allocator_.Free(block->range.begin);
  }

  absl::Status CaptureAndReplay() {
    BLOCKYARD_ASSIGN_OR_RETURN(const StreamRef stream,
                               allocator_.CreateStream(0));
    BLOCKYARD_RETURN_IF_ERROR(allocator_.BeginCapture(0));
    BLOCKYARD_RETURN_IF_ERROR(
        kernels_.BeginCapture(stream, CaptureMode::kThreadLocal));
    BLOCKYARD_RETURN_IF_ERROR(UseScratch(stream));
    BLOCKYARD_ASSIGN_OR_RETURN(const GraphHandle graph,
                               kernels_.EndCapture(stream));
    BLOCKYARD_RETURN_IF_ERROR(allocator_.EndCapture(0));
    for (int i = 0; i < 3; ++i) {
      const std::scoped_lock lock(shared_.launches);
      BLOCKYARD_RETURN_IF_ERROR(kernels_.Launch(graph, OwnStream()));
    }
    BLOCKYARD_RETURN_IF_ERROR(kernels_.DestroyGraph(graph));
    return allocator_.DestroyStream(stream.handle);
  }

  Shared& shared_;
  Allocator& allocator_;
  Driver& driver_;
  Kernels& kernels_;
  const size_t index_;
  uint32_t word_;
  std::mt19937 random_;
  EventHandle event_ = {};
  std::vector<Stamped> blocks_;
};

std::vector<Setting> OnUnsteadyDriversToo() {
  std::vector<Setting> settings = OnBothBackings();
  const DriverSpec unsteady = SimulatedSpec({.lag = 3,
                                             .patience = absl::Seconds(10),
                                             .jitter = absl::Milliseconds(2)},
                                            "simulated_unsteady");
  settings.push_back({unsteady, Backing::kPages});
  settings.push_back({unsteady, Backing::kSegments});
  return settings;
}

class Stress : public Scenario {
 protected:
  void SetUp() override {
    Scenario::SetUp();
    if (is_open()) Start("limit:512MiB");
  }

  void RunThreads(size_t captures_per_mille) {
    Shared shared = {.allocator = allocator(),
                     .kernels = kernels(),
                     .captures_per_mille = captures_per_mille};
    for (uint32_t i = 0; i < 2 * kThreads; ++i) {
      shared.streams.push_back(NewStream());
    }
    const absl::Time end = absl::Now() + absl::GetFlag(FLAGS_duration);
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (uint32_t i = 0; i < kThreads; ++i) {
      threads.emplace_back([&, i] { EXPECT_OK(Worker(shared, i).Run(end)); });
    }
    threads.clear();
    Free(shared.parcel.value_or(Stamped{}).range);

    const Counters counters = Stats();
    const uint64_t blocks = counters.blocks.ReadAll().added;
    EXPECT_EQ(counters.blocks.current(), 0);
    EXPECT_LE(PeakReserved(), 512 * kMiB);
    EXPECT_LT(counters.failures, blocks);
    EXPECT_GT(on_pages() ? counters.page_moves : counters.device_frees, 0);
    std::cout << blocks << " blocks, " << counters.page_moves << " page moves, "
              << counters.stream_waits << " waits by a stream, "
              << counters.device_waits << " for the device, "
              << counters.failures << " refusals\n";
  }
};
BLOCKYARD_RUN_SCENARIOS(Stress, OnUnsteadyDriversToo());

TEST_P(Stress, ManyThreadsReadNoWrongWord) {
  RunThreads(/*captures_per_mille=*/0);
  EXPECT_GT(Stats().stream_waits, 0);
}

TEST_P(Stress, ManyThreadsWithGraphsReadNoWrongWord) {
  RunThreads(/*captures_per_mille=*/30);
}

TEST_P(Stress, AnObserverOfManyThreadsHearsEventsInOrder) {
  EventChecker checker;
  Observe([&checker](const Event& event) {
    std::this_thread::yield();  // This lets a later event overtake, if it can.
    EXPECT_OK(checker.Hear(event));
  });
  RunThreads(/*captures_per_mille=*/5);
  EXPECT_EQ(checker.live_blocks(), 0);
}

}  // namespace
}  // namespace blockyard::internal
