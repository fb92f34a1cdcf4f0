// The shim, called as PyTorch calls it, on two simulated devices.

#include <ATen/core/CachingHostAllocator.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "api/blockyard.h"
#include "api/torch/blockyard_torch.h"
#include "gtest/gtest.h"

extern "C" int SimulateSlowWork(void* stream);
extern "C" int TakeSimulatedViolations();

// In a whole PyTorch, libtorch_cuda.so calls this. No header declares it.
namespace c10::cuda::_internal {  // NOLINT(readability-identifier-naming)
void setHasPrimaryContext(bool (*has_context)(DeviceIndex));
}  // namespace c10::cuda::_internal

namespace blockyard {
namespace {

namespace caching = c10::cuda::CUDACachingAllocator;
using c10::DataPtr;
using c10::cuda::CUDAGuard;
using c10::cuda::CUDAStream;
using c10::cuda::CUDAStreamGuard;
using caching::TraceEntry;

constexpr size_t kMiB = size_t{1} << 20;

DataPtr Allocate(size_t bytes) {
  return c10::GetAllocator(c10::kCUDA)->allocate(bytes);
}

void Fill(const DataPtr& data, size_t bytes, int value) {
  C10_CUDA_CHECK(cudaMemsetAsync(data.get(), value, bytes,
                                 c10::cuda::getCurrentCUDAStream()));
}

int ByteAt(const void* ptr, size_t offset) {
  c10::cuda::device_synchronize();
  return static_cast<const unsigned char*>(ptr)[offset];
}

int64_t Reserved(c10::DeviceIndex device = 0) {
  return caching::getDeviceStats(device).reserved_bytes[0].current;
}

// Allocates eight blocks and frees every other one.
std::vector<DataPtr> Scatter() {
  std::vector<DataPtr> blocks(8);
  for (DataPtr& block : blocks) block = Allocate(64 * kMiB);
  for (size_t i = 1; i < blocks.size(); i += 2) blocks[i].clear();
  return blocks;
}

// Does what at::cuda::CUDAGraph does.
class Graph {
 public:
  template <typename Body>
  Graph(c10::MempoolId_t pool, CUDAStream stream, const Body& body)
      : pool_(pool) {
    const CUDAStreamGuard on_stream(stream);
    caching::beginAllocateToPool(
        0, pool, [=](cudaStream_t asked) { return asked == stream.stream(); });
    at::getHostAllocator(at::kCUDA)->begin_allocate_to_pool(
        pool, [=](c10::Stream asked) { return asked == stream.unwrap(); });
    C10_CUDA_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    body();
    EXPECT_EQ(cudaStreamEndCapture(stream, &graph_), cudaSuccess);
    caching::endAllocateToPool(0, pool);
    at::getHostAllocator(at::kCUDA)->end_allocate_to_pool(pool);
  }
  ~Graph() {
    caching::releasePool(0, pool_);
    at::getHostAllocator(at::kCUDA)->release_pool(pool_);
    EXPECT_EQ(cudaGraphDestroy(graph_), cudaSuccess);
  }

 private:
  const c10::MempoolId_t pool_;
  cudaGraph_t graph_ = nullptr;
};

class ShimTest : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    c10::cuda::_internal::setHasPrimaryContext(
        [](c10::DeviceIndex) { return true; });
    InstallInTorch();
    caching::init(c10::cuda::device_count());
  }

  void TearDown() override {
    c10::CachingAllocator::setAllocatorSettings(
        "expandable_segments:True,per_process_memory_fraction:1");
    caching::emptyCache();
    host_.empty_cache();
    EXPECT_EQ(Reserved(0) + Reserved(1), 0);
    EXPECT_EQ(host_.get_stats().allocated_bytes.current, 0);
    EXPECT_EQ(TakeSimulatedViolations(), 0);
  }

  at::HostAllocator& host_ = *at::getHostAllocator(at::kCUDA);
};

TEST_F(ShimTest, EachDeviceHasItsOwnStats) {
  const CUDAGuard on_second(1);
  const DataPtr data = Allocate(1000);
  EXPECT_EQ(data.device().index(), 1);
  EXPECT_EQ(data.get_context(), data.get());
  EXPECT_EQ(data.get_deleter(), caching::get()->raw_deleter());
  EXPECT_EQ(caching::getDeviceStats(1).allocated_bytes[0].current, 1024);
  EXPECT_EQ(caching::getDeviceStats(1).requested_bytes[1].current, 1000);
  EXPECT_EQ(Reserved(0), 0);
}

TEST_F(ShimTest, RunningOutThrowsPyTorchsErrorAndCountsOnce) {
  caching::resetAccumulatedStats(0);
  caching::setMemoryFraction(0.001, 0);
  EXPECT_EQ(caching::getMemoryFraction(0), 0.001);
  EXPECT_EQ(caching::getMemoryFraction(1), 1);
  EXPECT_THROW(Allocate(100 * kMiB), c10::OutOfMemoryError);
  EXPECT_THROW(Allocate(SIZE_MAX), c10::OutOfMemoryError);
  EXPECT_EQ(caching::getDeviceStats(0).num_ooms, 2);
  EXPECT_NE(Allocate(50 * kMiB).get(), nullptr);
}

TEST_F(ShimTest, ALimitOfZeroIsNotTakenForNone) {
  caching::setMemoryFraction(1, 0);
  ASSERT_EQ(blockyard_configure(nullptr, "limit:0"), BLOCKYARD_OK);
  EXPECT_EQ(caching::getMemoryFraction(0), 0);
  ASSERT_EQ(blockyard_configure(nullptr, "limit:none"), BLOCKYARD_OK);
  EXPECT_EQ(caching::getMemoryFraction(0), 1);
}

TEST_F(ShimTest, BlockWaitsForTheDefaultStreamOfAnotherDevice) {
  caching::enablePeerAccess(1, 0);
  DataPtr data = Allocate(kMiB);
  void* const address = data.get();
  {
    const CUDAGuard on_second(1);
    SimulateSlowWork(nullptr);
    Fill(data, kMiB, 1);
  }
  caching::recordStream(data, c10::cuda::getDefaultCUDAStream(1));
  data.clear();
  data = Allocate(kMiB);
  EXPECT_NE(data.get(), address);
  Fill(data, kMiB, 2);
}

TEST_F(ShimTest, BlockChangesStreamOnlyAfterUnrecordedStreamsToo) {
  const CUDAStream reader = c10::cuda::getStreamFromPool();
  DataPtr data = Allocate(64 * kMiB);
  {
    const CUDAStreamGuard on_reader(reader);
    Allocate(1);
    SimulateSlowWork(reader);
    Fill(data, kMiB, 1);
  }
  data.clear();
  const CUDAStreamGuard on_taker(c10::cuda::getStreamFromPool());
  Fill(Allocate(64 * kMiB), kMiB, 2);
}

TEST_F(ShimTest, CopiesCrossDevicesWithoutPeerAccess) {
  const DataPtr to = Allocate(kMiB);
  DataPtr from;
  {
    const CUDAGuard on_second(1);
    from = Allocate(kMiB);
    Fill(from, kMiB, 7);
    c10::cuda::device_synchronize();
  }
  ASSERT_EQ(
      caching::memcpyAsync(to.get(), 0, from.get(), 1, kMiB, nullptr, false),
      cudaSuccess);
  EXPECT_EQ(ByteAt(to.get(), kMiB - 1), 7);
}

TEST_F(ShimTest, SettingsSelectSegmentsAtRunTime) {
  c10::CachingAllocator::setAllocatorSettings(
      "backend:native,expandable_segments:False");
  const DataPtr data = Allocate(1);
  EXPECT_FALSE(caching::snapshot().segments.at(0).is_expandable);
  EXPECT_EQ(caching::name(), "blockyard");
}

TEST_F(ShimTest, GraphKeepsItsPoolAndPinnedMemory) {
  void* staging = nullptr;
  const Graph graph({1, 0}, c10::cuda::getStreamFromPool(), [&] {
    Fill(Allocate(32 * kMiB), kMiB, 1);
    staging = host_.allocate(kMiB).get();
  });
  caching::emptyCache();
  EXPECT_GE(Reserved(), 32 * kMiB);
  EXPECT_FALSE(caching::snapshot({1, 0}).segments.empty());
  EXPECT_NE(host_.allocate(kMiB).get(), staging);
}

TEST_F(ShimTest, CheckpointRestoresTheLiveBlocksOfAPool) {
  const c10::MempoolId_t pool = {2, 0};
  DataPtr small;
  DataPtr large;
  const Graph graph(pool, c10::cuda::getStreamFromPool(), [&] {
    small = Allocate(100);
    large = Allocate(3 * kMiB);
  });
  const std::unordered_set<void*> live = {small.get(), large.get()};
  const auto state = caching::getCheckpointState(0, pool);
  large.clear();
  EXPECT_FALSE(caching::checkPoolLiveAllocations(0, pool, live));

  const caching::CheckpointDelta delta =
      caching::setCheckpointPoolState(0, state);
  EXPECT_EQ(delta.ptrs_freed, std::vector{small.release_context()});
  EXPECT_EQ(delta.dataptrs_allocd.size(), 2);
  EXPECT_TRUE(caching::checkPoolLiveAllocations(0, pool, live));
}

TEST_F(ShimTest, PoolThatDoesNotSplitAvoidsSegmentsStillInUse) {
  const c10::MempoolId_t pool = {0, 1};
  const CUDAStream reader = c10::cuda::getStreamFromPool();
  caching::createOrIncrefPool(0, pool);
  caching::setNoSplit(0, pool);
  caching::beginAllocateToPool(0, pool, [](cudaStream_t) { return true; });
  SimulateSlowWork(reader);
  for (int i = 0; i < 3; ++i) {
    const DataPtr data = Allocate(1000);
    EXPECT_EQ(caching::getBaseAllocation(data.get(), nullptr), data.get());
    if (i == 0) caching::recordStream(data, reader);
  }
  EXPECT_EQ(caching::snapshot(pool).segments.size(), 2);
  caching::endAllocateToPool(0, pool);
  for (int users = 2; users > 0; --users) {
    EXPECT_EQ(caching::getPoolUseCount(0, pool), users);
    caching::releasePool(0, pool);
  }
}

TEST_F(ShimTest, PinnedBlockWaitsForACopyFromItsMiddle) {
  const CUDAStream stream = c10::cuda::getStreamFromPool();
  DataPtr pinned = host_.allocate(3 * kMiB);
  void* const address = pinned.get();
  SimulateSlowWork(stream);
  EXPECT_TRUE(host_.record_event(static_cast<char*>(address) + kMiB, nullptr,
                                 stream.unwrap()));
  pinned.clear();
  EXPECT_NE(host_.allocate(3 * kMiB).get(), address);
  int pageable = 0;
  EXPECT_FALSE(host_.record_event(&pageable, &pageable, stream.unwrap()));
}

TEST_F(ShimTest, HandleOpensTheSameMovedBlock) {
  const std::vector<DataPtr> kept = Scatter();
  const DataPtr moved = Allocate(190 * kMiB);
  const caching::ShareableHandle shared = caching::shareIpcHandle(moved.get());
  EXPECT_EQ(caching::shareIpcHandle(moved.get()).handle, shared.handle);
  const std::shared_ptr<void> opened = caching::getIpcDevPtr(shared.handle);
  C10_CUDA_CHECK(cudaMemsetAsync(static_cast<char*>(moved.get()) + 189 * kMiB,
                                 9, kMiB, nullptr));
  EXPECT_EQ(ByteAt(opened.get(), shared.offset + 190 * kMiB - 1), 9);
}

// Stands for PyTorch's list of sent tensors that every process has dropped.
struct DroppedTensors : c10::FreeMemoryCallback {
  static inline std::vector<DataPtr> held;
  bool Execute() override { return !std::exchange(held, {}).empty(); }
};

TEST_F(ShimTest, SentBlockThatAllHaveDroppedIsReusedBeforeTheCacheGrows) {
  c10::FreeCudaMemoryCallbacksRegistry()->Register(
      "dropped", [] { return std::make_unique<DroppedTensors>(); });
  DroppedTensors::held.push_back(Allocate(256 * kMiB));
  caching::shareIpcHandle(DroppedTensors::held.back().get());
  const int64_t before = Reserved();
  const DataPtr next = Allocate(256 * kMiB);
  EXPECT_EQ(Reserved(), before);
}

TEST_F(ShimTest, SnapshotShowsAMovedBlockAtItsPointerAndAddsUp) {
  const std::vector<DataPtr> kept = Scatter();
  const DataPtr moved = Allocate(192 * kMiB);
  int64_t total = 0;
  std::map<size_t, size_t> sizes;
  for (const caching::SegmentInfo& segment : caching::snapshot().segments) {
    total += static_cast<int64_t>(segment.total_size);
    sizes[segment.address] = segment.allocated_size;
  }
  EXPECT_EQ(total, Reserved());
  EXPECT_LT(total, 600 * kMiB);
  EXPECT_EQ(sizes[reinterpret_cast<size_t>(moved.get())], 192 * kMiB);
}

// Last, as a tracker cannot be removed.
TEST_F(ShimTest, TrackerHearsOfEachRangeWhileItIsStillMapped) {
  static std::map<TraceEntry::Action, size_t> bytes;
  caching::attachAllocatorTraceTracker([](const TraceEntry& entry) {
    bytes[entry.action_] += entry.size_;
    if (entry.action_ == TraceEntry::SEGMENT_FREE ||
        entry.action_ == TraceEntry::SEGMENT_UNMAP) {
      blockyard_pointer_attributes memory = {.struct_size = sizeof(memory)};
      blockyard_get_pointer_attributes(
          nullptr, reinterpret_cast<void*>(entry.addr_), &memory);
      EXPECT_EQ(memory.kind, BLOCKYARD_MEMORY_DEVICE);
    }
  });
  {
    const std::vector<DataPtr> kept = Scatter();
    Allocate(192 * kMiB);
    c10::CachingAllocator::setAllocatorSettings("expandable_segments:False");
    Allocate(30 * kMiB);
  }
  caching::emptyCache();
  EXPECT_GE(bytes[TraceEntry::SEGMENT_MAP], (512 + 192) * kMiB);
  EXPECT_EQ(bytes[TraceEntry::SEGMENT_UNMAP], bytes[TraceEntry::SEGMENT_MAP]);
  EXPECT_GE(bytes[TraceEntry::SEGMENT_ALLOC], 30 * kMiB);
  EXPECT_EQ(bytes[TraceEntry::SEGMENT_FREE], bytes[TraceEntry::SEGMENT_ALLOC]);
}

}  // namespace
}  // namespace blockyard
