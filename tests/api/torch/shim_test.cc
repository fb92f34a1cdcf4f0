// The shim, called as PyTorch calls it, on two simulated devices.

#include <ATen/core/CachingHostAllocator.h>
#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/env.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "api/blockyard.h"
#include "api/pausing/pausing.h"
#include "api/torch/blockyard_torch.h"
#include "api/torch/releases.h"
#include "gtest/gtest.h"

extern "C" int SimulateWait(void* waiter, void* leader);
extern "C" int SimulateSlowWork(void* stream);
extern "C" int TakeSimulatedViolations();
extern "C" const char* blockyard_internal_torch_use_tags();

// Has the name of PyTorch's function that makes cuBLAS's workspaces.
// NOLINTNEXTLINE(readability-identifier-naming,misc-use-internal-linkage)
C10_EXPORT void getCurrentCUDABlasHandle(c10::DataPtr& workspace) {
  workspace = c10::GetAllocator(c10::kCUDA)->allocate(1 << 20);
}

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
using shim::PoolName;

constexpr size_t kMiB = size_t{1} << 20;

// With the methods of the newest release, whichever this is.
shim::release::DeviceAllocator& Device() {
  return static_cast<shim::release::DeviceAllocator&>(*caching::get());
}
shim::release::HostAllocator& Host() {
  return static_cast<shim::release::HostAllocator&>(
      *at::getHostAllocator(at::kCUDA));
}

void StartCuda() {
  c10::cuda::_internal::setHasPrimaryContext(
      [](c10::DeviceIndex) { return true; });
  InstallInTorch();
  caching::init(c10::cuda::device_count());
}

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

uint64_t Stat(int device, const char* name) {
  uint64_t value = 0;
  EXPECT_EQ(blockyard_stat(device, name, &value), BLOCKYARD_OK);
  return value;
}

uint64_t Pinned() { return Stat(BLOCKYARD_HOST, "reserved_bytes.all.current"); }

std::string Option(const char* key) {
  const char* value = "";
  EXPECT_EQ(blockyard_get_option(nullptr, key, &value), BLOCKYARD_OK);
  return value;
}

bool IsOnPages(const DataPtr& data) {
  blockyard_block_info block = {.struct_size = sizeof(block)};
  EXPECT_EQ(blockyard_get_block_info(nullptr, data.get(), &block),
            BLOCKYARD_OK);
  return block.backing == BLOCKYARD_BACKING_PAGES;
}

bool IsCapturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  EXPECT_EQ(cudaStreamIsCapturing(stream, &status), cudaSuccess);
  return status == cudaStreamCaptureStatusActive;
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
  Graph(PoolName pool, CUDAStream stream, const Body& body) : pool_(pool) {
    const CUDAStreamGuard on_stream(stream);
    caching::beginAllocateToPool(0, pool, IsCapturing);
    Host().begin_allocate_to_pool(
        pool, [](c10::Stream asked) { return IsCapturing(CUDAStream(asked)); });
    C10_CUDA_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    body();
    EXPECT_EQ(cudaStreamEndCapture(stream, &graph_), cudaSuccess);
    caching::endAllocateToPool(0, pool);
    Host().end_allocate_to_pool(pool);
  }
  ~Graph() {
    caching::releasePool(0, pool_);
    Host().release_pool(pool_);
    EXPECT_EQ(cudaGraphDestroy(graph_), cudaSuccess);
  }

  void Replay() const {
    EXPECT_EQ(
        cudaGraphLaunch(reinterpret_cast<cudaGraphExec_t>(graph_), nullptr), 0);
  }

 private:
  const PoolName pool_;
  cudaGraph_t graph_ = nullptr;
};

// Does what torch.cuda.MemPool and use_mem_pool do.
class MemPool {
 public:
  MemPool() { caching::createOrIncrefPool(0, name_); }
  ~MemPool() {
    caching::releasePool(0, name_);
    caching::emptyCache(name_);
  }

  PoolName name() const { return name_; }
  template <typename Body>
  auto Use(const Body& body) const {
    caching::beginAllocateToPool(0, name_, [](cudaStream_t) { return true; });
    const auto end = c10::make_scope_exit([this] {
      caching::endAllocateToPool(0, name_);
      caching::releasePool(0, name_);
    });
    return body();
  }
  DataPtr Take(size_t bytes) const {
    return Use([=] { return Allocate(bytes); });
  }

 private:
  static inline uint64_t count_ = 100;
  const PoolName name_ = {0, ++count_};
};

// These run first, each in a child that has yet to install anything.
template <typename Body>
void InNewProcess(const Body& body) {
  const auto run = [&] {
    body();
    const testing::TestResult& result =
        *testing::UnitTest::GetInstance()->current_test_info()->result();
    for (int i = 0; i < result.total_part_count(); ++i)
      std::cerr << result.GetTestPartResult(i);
    std::_Exit(result.Failed() ? 1 : 0);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
}

TEST(StartDeathTest, PagesTurnOffNcclsRegistrationInGraphs) {
  InNewProcess([] {
    StartCuda();
    EXPECT_EQ(c10::utils::get_env("NCCL_GRAPH_REGISTER"), "0");
  });
}

TEST(StartDeathTest, SegmentsLeaveNcclsRegistrationAlone) {
  InNewProcess([] {
    c10::utils::set_env("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:False");
    StartCuda();
    EXPECT_EQ(c10::utils::get_env("NCCL_GRAPH_REGISTER"), std::nullopt);
  });
}

TEST(StartDeathTest, AskingForNcclsRegistrationSelectsSegments) {
  InNewProcess([] {
    c10::utils::set_env("NCCL_GRAPH_REGISTER", "1");
    StartCuda();
    EXPECT_FALSE(IsOnPages(Allocate(kMiB)));
    EXPECT_EQ(c10::utils::get_env("NCCL_GRAPH_REGISTER"), "1");
  });
}

TEST(StartDeathTest, GarbageIsCollectedAboveTheThresholdOfACap) {
  InNewProcess([] {
    c10::utils::set_env("PYTORCH_CUDA_ALLOC_CONF",
                        "garbage_collection_threshold:0.5");
    StartCuda();
    EXPECT_TRUE(IsOnPages(Allocate(4 * kMiB)));  // There is no cap yet.
    caching::setMemoryFraction(2000.0 / (80 * 1024), 0);
    std::vector<DataPtr> blocks(16);
    for (DataPtr& block : blocks) block = Allocate(100 * kMiB);
    blocks.clear();
    const DataPtr next = Allocate(150 * kMiB);
    EXPECT_EQ(Reserved(), 150 * kMiB);
  });
}

TEST(StartDeathTest, PyTorchKeepsPinnedMemoryIfItIsToRegisterIt) {
  struct Own : at::HostAllocator {
    DataPtr allocate(size_t /*bytes*/) override { return {this, c10::kCPU}; }
    void copy_data(void*, const void*, size_t) const override {}
    bool record_event(void*, void*, c10::Stream) override { return true; }
    void empty_cache() override {}
    at::HostStats get_stats() override { return {}; }
    void reset_accumulated_stats() override {}
    void reset_peak_stats() override {}
  };
  InNewProcess([] {
    Own own;
    at::setHostAllocator(at::kCUDA, &own);
    c10::utils::set_env("PYTORCH_CUDA_ALLOC_CONF",
                        "pinned_use_cuda_host_register:True");
    InstallInTorch();
    EXPECT_EQ(Host().allocate(kMiB).get(), &own);
    EXPECT_EQ(at::getHostAllocator(at::kCUDA), &own);
  });
}

// Loads and profiles a model as vLLM does, and gives the bytes that vLLM would
// then keep from its KV cache.
int64_t BytesBesideKvCache(caching::CUDAAllocator& allocator, unsigned seed) {
  std::mt19937 random(seed);
  const auto take = [&](size_t most) {
    return allocator.allocate(1 + (random() % most));
  };
  std::vector<DataPtr> kept;
  caching::setAllocatorSettings("max_split_size_mb:21");
  for (int layer = 0; layer < 32; ++layer) {
    const DataPtr unpacked = take(400 * kMiB);
    for (const size_t most : {200 * kMiB, 24 * kMiB, 8 * kMiB, kMiB})
      kept.push_back(take(most));
  }
  allocator.emptyCache();
  allocator.resetPeakStats(0);
  for (int layer = 0; layer < 32; ++layer) {
    const DataPtr activations = take(600 * kMiB);
    if (layer % 8 == 0) kept.push_back(take(32 * kMiB));  // A workspace.
  }
  caching::setAllocatorSettings("");
  allocator.emptyCache();
  const caching::DeviceStats stats = allocator.getDeviceStats(0);
  kept.clear();
  allocator.emptyCache();
  return stats.reserved_bytes[0].current + stats.allocated_bytes[0].peak -
         stats.allocated_bytes[0].current;
}

TEST(StartDeathTest, AnEngineGetsPyTorchsKvCacheToWithinASegmentsRounding) {
  InNewProcess([] {
    caching::CUDAAllocator& native = *caching::get();
    StartCuda();
    native.init(c10::cuda::device_count());
    caching::setAllocatorSettings("expandable_segments:False");
    // PyTorch counts the unusable rest of a segment as allocated, and breaks
    // ties by address. Either can tip one segment's rounding either way.
    constexpr int64_t kRounding = 2 * kMiB;
    for (unsigned seed = 0; seed < 200; ++seed) {
      EXPECT_LE(BytesBesideKvCache(Device(), seed),
                BytesBesideKvCache(native, seed) + kRounding)
          << seed;
    }
  });
}

class ShimTest : public testing::Test {
 protected:
  static void SetUpTestSuite() { StartCuda(); }

  void TearDown() override {
    caching::setAllocatorSettings("expandable_segments:True");
    caching::setMemoryFraction(1, 0);
    c10::cuda::device_synchronize();
    caching::emptyCache();
    host_.empty_cache();
    EXPECT_EQ(Reserved(0) + Reserved(1), 0);
    EXPECT_EQ(Pinned(), 0);
    EXPECT_EQ(TakeSimulatedViolations(), 0);
  }

  shim::release::HostAllocator& host_ = Host();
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
  caching::setAllocatorSettings("backend:native,expandable_segments:False");
  const DataPtr data = Allocate(1);
  EXPECT_FALSE(caching::snapshot().segments.at(0).is_expandable);
  EXPECT_EQ(caching::name(), "blockyard");
}

TEST_F(ShimTest, MaxSplitSizeHoldsUntilSettingsOmitOrLiftIt) {
  std::vector<std::string> undoings = {""};
  // Earlier releases refuse a size that is no int.
  if (BLOCKYARD_TORCH_SINCE(2, 10))
    undoings.emplace_back("max_split_size_mb:17592186044415");
  for (const std::string& undo : undoings) {
    caching::setAllocatorSettings(" max_split_size_mb : 21 ");
    EXPECT_EQ(Option("max_split_size"), std::to_string(21 * kMiB));
    caching::setAllocatorSettings(undo);
    EXPECT_EQ(Option("max_split_size"), "");
  }
  // The user's own option comes back.
  ASSERT_EQ(blockyard_configure(nullptr, "max_split_size:1GiB"), BLOCKYARD_OK);
  caching::setAllocatorSettings("max_split_size_mb:64");
  caching::setAllocatorSettings("expandable_segments:True");
  EXPECT_EQ(Option("max_split_size"), std::to_string(1024 * kMiB));
  ASSERT_EQ(blockyard_configure(nullptr, "max_split_size:none"), BLOCKYARD_OK);
}

TEST_F(ShimTest, EveryKeyOfThisReleaseIsAccepted) {
  std::map<std::string, std::string> values = {
      {"backend", "native"},
      {"expandable_segments", "False"},
      {"garbage_collection_threshold", "1e-9"},
      {"max_non_split_rounding_mb", "64"},
      {"max_split_size_mb", "2147483647"},
      {"pinned_num_register_threads", "8"},
      {"pinned_use_background_threads", "False"},
      {"pinned_use_cuda_host_register", "False"},
      {"release_lock_on_cudamalloc", "True"},
      {"roundup_power2_divisions", "[64:8, 256:4, >:1]"}};
#if BLOCKYARD_TORCH_SINCE(2, 10)
  // A key that a new release adds needs a decision, and a row in the docs.
  const std::map<std::string, std::string> later = {
      {"expandable_segments_reserve", "0.5"},
      {"expandable_segments_reserve_by_class", "[serving:40G]"},
      {"graph_capture_record_stream_reuse", "False"},
      {"large_segment_size_mb", "20"},
      {"per_process_memory_fraction", "1"},
      {"pinned_free_catch_all", "True"},
      {"pinned_max_cached_size_mb", "1024"},
      {"pinned_max_round_threshold_mb", "64"},
      {"pinned_reserve_segment_size_mb", "64"},
      {"pinned_use_hip_host_register", "False"},
      {"release_lock_on_hipmalloc", "True"},
      {"throw_on_cudamalloc_oom", "False"}};
  for (const std::string& key :
       c10::CachingAllocator::AcceleratorAllocatorConfig::getKeys()) {
    if (later.contains(key)) values[key] = later.at(key);
    EXPECT_TRUE(values.contains(key)) << key;
  }
#endif
  host_.allocate(1);
  std::string text;
  for (const auto& [key, value] : values)
    text += c10::str(key, ":", value, ",");
  text.pop_back();
  caching::setAllocatorSettings(text);
  EXPECT_FALSE(IsOnPages(Allocate(kMiB)));
  EXPECT_EQ(caching::snapshot().config_metadata.last_allocator_settings, text);
  EXPECT_THROW(caching::setAllocatorSettings("no_such_key:1"), c10::Error);
}

#if BLOCKYARD_TORCH_SINCE(2, 9)
TEST_F(ShimTest, CaptureReusesWhatAJoinedStreamUsedIfTheSettingsSaySo) {
  const CUDAStream main = c10::cuda::getStreamFromPool();
  const CUDAStream side = c10::cuda::getStreamFromPool();
  for (const std::string reuses : {"True", "False"}) {
    caching::setAllocatorSettings("graph_capture_record_stream_reuse:" +
                                  reuses);
    caching::emptyCache();
    const Graph graph({3, 0}, main, [&] {
      for (int i = 0; i < 32; ++i) {
        DataPtr data = Allocate(64 * kMiB);
        Fill(data, kMiB, 1);
        SimulateWait(side, main);
        C10_CUDA_CHECK(cudaMemsetAsync(data.get(), 2, kMiB, side));
        caching::recordStream(data, side);
        data.clear();
        SimulateWait(main, side);
      }
    });
    graph.Replay();
    EXPECT_EQ(Reserved(), (reuses == "True" ? 64 : 2048) * kMiB);
  }
}
#endif

#if BLOCKYARD_TORCH_SINCE(2, 12)
TEST_F(ShimTest, RequestAboveTheCapIsRejectedIfTheSettingsSaySo) {
  static size_t rejected = 0;
  Device().attachOomRejectionObserver(
      [](int64_t, size_t bytes, size_t, size_t) { rejected += bytes; });
  caching::setMemoryFraction(0.001, 0);
  for (const std::string rejects : {"True", "False"}) {
    caching::setAllocatorSettings("throw_on_cudamalloc_oom:" + rejects);
    EXPECT_THROW(Allocate(100 * kMiB), c10::OutOfMemoryError);
  }
  EXPECT_EQ(rejected, 100 * kMiB);
  EXPECT_EQ(caching::getDeviceStats(0).num_oom_rejections, 1);
}
#endif

TEST_F(ShimTest, MemPoolHasTheBackingOfOtherTensors) {
  const MemPool pool;
  EXPECT_TRUE(IsOnPages(pool.Take(kMiB)));
  caching::setAllocatorSettings("expandable_segments:False");
  EXPECT_FALSE(IsOnPages(pool.Take(kMiB)));
  EXPECT_EQ(caching::snapshot(pool.name()).segments.size(), 2);
}

TEST_F(ShimTest, DeletingAMemPoolGivesBackOnlyItsOwnMemory) {
  Allocate(1024 * kMiB);
  const uint64_t waits = Stat(0, "num_sync_all_streams");
  {
    const MemPool unused;
  }
  EXPECT_EQ(Stat(0, "num_sync_all_streams"), waits);
  MemPool().Take(64 * kMiB);
  EXPECT_EQ(Reserved(), 1024 * kMiB);
}

TEST_F(ShimTest, MemPoolIsNoCaptureAndMayHaveTheRoomOfCachedSegments) {
  constexpr size_t kGiB = 1024 * kMiB;
  caching::setAllocatorSettings("expandable_segments:False");
  Allocate(50 * kGiB);
  const MemPool pool;
  const DataPtr data = pool.Take(40 * kGiB);
  EXPECT_EQ(Reserved(), 40 * kGiB);
}

TEST_F(ShimTest, CaptureThatPyTorchDoesNotKnowOfIsNoticedInAMemPool) {
  const CUDAStream stream = c10::cuda::getStreamFromPool();
  const CUDAStreamGuard on_stream(stream);
  const MemPool pool;
  cudaGraph_t graph = nullptr;
  void* captured = nullptr;
  pool.Use([&] {
    Allocate(64 * kMiB);  // The next request would be a hit.
    C10_CUDA_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    captured = Allocate(64 * kMiB).get();
    caching::emptyCache();
    EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
  });
  const CUDAStreamGuard on_other(c10::cuda::getStreamFromPool());
  EXPECT_NE(pool.Take(64 * kMiB).get(), captured);
  EXPECT_EQ(cudaGraphDestroy(graph), cudaSuccess);
}

TEST_F(ShimTest, MarkedCaptureKeepsTheCacheUntilItEnds) {
  Allocate(64 * kMiB);
  Device().markCaptureBegin(0);
  caching::emptyCache();
  EXPECT_EQ(Reserved(), 64 * kMiB);
  Device().markCaptureEnd(0);
  EXPECT_FALSE(Device().isCaptureContext(0));
}

#if BLOCKYARD_TORCH_SINCE(2, 13)
TEST_F(ShimTest, StatsOfAPoolOutlastItUntilTheyAreReset) {
  const auto by_pool = [] {
    return caching::getDeviceStats(0).reserved_bytes_by_private_pools;
  };
  const DataPtr outside = Allocate(128 * kMiB);
  std::optional<MemPool> pool(std::in_place);
  const PoolName name = pool->name();
  pool->Take(64 * kMiB);
  EXPECT_EQ(by_pool().at(name)[0].current, 64 * kMiB);
  pool->Take(kMiB);
  pool.reset();
  EXPECT_EQ(by_pool().at(name)[0].current, 0);
  EXPECT_EQ(by_pool().at(name)[0].peak, 66 * kMiB);
  EXPECT_EQ(by_pool().at(name)[0].freed, 66 * kMiB);
  caching::resetPeakStats(0);
  caching::resetAccumulatedStats(0);
  EXPECT_TRUE(by_pool().empty());
}
#endif

TEST_F(ShimTest, CaptureReusesPinnedBlocksThatItHasNotCopiedFrom) {
  const CUDAStream stream = c10::cuda::getStreamFromPool();
  const Graph graph({4, 0}, stream, [&] {
    for (int i = 0; i < 32; ++i) host_.allocate(16 * kMiB);
    EXPECT_EQ(Pinned(), 16 * kMiB);
    DataPtr copied = host_.allocate(16 * kMiB);
    void* const address = copied.get();
    EXPECT_TRUE(host_.record_event(address, address, stream.unwrap()));
    copied.clear();
    EXPECT_NE(host_.allocate(16 * kMiB).get(), address);
  });
}

TEST_F(ShimTest, GraphHoldsAnEarlierPinnedBlockThatItCopiesFrom) {
  const CUDAStream stream = c10::cuda::getStreamFromPool();
  DataPtr copied = host_.allocate(16 * kMiB);
  void* const address = copied.get();
  const Graph graph({5, 0}, stream, [&] {
    EXPECT_TRUE(host_.record_event(address, address, stream.unwrap()));
  });
  copied.clear();
  c10::cuda::device_synchronize();
  EXPECT_NE(host_.allocate(16 * kMiB).get(), address);
}

TEST_F(ShimTest, HostMemPoolServesItsThreadsAndGoesWithItsLastUser) {
  const PoolName pool = {0, 2};
  EXPECT_FALSE(host_.retain_pool(pool));
  host_.create_pool(pool);
  EXPECT_TRUE(host_.is_host_mem_pool(pool));
  void* inside = nullptr;
  std::thread([&] {
    host_.begin_allocate_current_thread_to_pool(pool);
    EXPECT_EQ(host_.get_pool_use_count(pool), 2);
    inside = host_.allocate(16 * kMiB).get();
  }).join();
  EXPECT_EQ(host_.get_pool_use_count(pool), 1);
  EXPECT_THROW(host_.end_allocate_current_thread_to_pool(pool), c10::Error);
  EXPECT_NE(host_.allocate(4 * kMiB).get(), inside);

  EXPECT_TRUE(host_.retain_pool(pool));
  host_.release_pool(pool);
  EXPECT_EQ(Pinned(), 20 * kMiB);
  host_.release_pool(pool);
  EXPECT_EQ(Pinned(), 4 * kMiB);
}

TEST_F(ShimTest, HistoryHasTheStackThatEmptiedTheCache) {
  const auto record = [](bool enabled) {
    Device().recordHistory(
        enabled, [] { return std::make_shared<c10::GatheredContext>(); }, 100,
        caching::RecordContext::ALL, true, {});
  };
  record(true);
  Allocate(64 * kMiB);
  caching::emptyCache();
  const TraceEntry last = caching::snapshot().device_traces.at(0).back();
  record(false);
  EXPECT_EQ(last.action_, TraceEntry::SEGMENT_UNMAP);
  EXPECT_NE(last.context_, nullptr);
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
  const PoolName pool = {2, 0};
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
  const PoolName pool = {0, 1};
  const CUDAStream reader = c10::cuda::getStreamFromPool();
  caching::createOrIncrefPool(0, pool);
  Device().setNoSplit(0, pool);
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

TEST_F(ShimTest, FreeMemoryCallbacksRunBeforeATensorSpills) {
  c10::FreeCudaMemoryCallbacksRegistry()->Register(
      "dropped before a spill",
      [] { return std::make_unique<DroppedTensors>(); });
  const auto spills = [] {
    uint64_t count = 0;
    EXPECT_EQ(blockyard_stat(0, "num_spills", &count), BLOCKYARD_OK);
    return count;
  };
  ASSERT_EQ(blockyard_configure(nullptr, "limit:300MiB,spill:1GiB"),
            BLOCKYARD_OK);
  DroppedTensors::held.push_back(Allocate(256 * kMiB));
  const DataPtr fits = Allocate(256 * kMiB);
  EXPECT_EQ(spills(), 0);
  const DataPtr does_not = Allocate(256 * kMiB);
  EXPECT_EQ(spills(), 1);
  ASSERT_EQ(blockyard_configure(nullptr, "limit:none,spill:none"),
            BLOCKYARD_OK);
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

// Undoes a history from its end, as PyTorch's viewer does, and gives the most
// that was reserved. Every block must lie in a segment at every step.
int64_t PeakOfHistory(const caching::SnapshotInfo& snapshot) {
  std::set<size_t> mapped;  // In MiB, as are the tests' sizes.
  std::set<size_t> blocks;
  const auto set_mapped = [&](size_t address, size_t bytes, bool maps) {
    for (size_t at = address / kMiB; at < (address + bytes) / kMiB; ++at)
      EXPECT_TRUE(maps ? mapped.insert(at).second : mapped.erase(at) == 1);
  };
  for (const caching::SegmentInfo& segment : snapshot.segments) {
    set_mapped(segment.address, segment.total_size, true);
    size_t address = segment.address;
    for (const caching::BlockInfo& block : segment.blocks) {
      if (block.active) blocks.insert(address);
      address += block.size;
    }
  }
  size_t peak = mapped.size();
  const std::vector<TraceEntry>& trace = snapshot.device_traces[0];
  for (auto entry = trace.rbegin(); entry != trace.rend(); ++entry) {
    const TraceEntry::Action action = entry->action_;
    if (action == TraceEntry::FREE_COMPLETED) blocks.insert(entry->addr_);
    if (action == TraceEntry::ALLOC) blocks.erase(entry->addr_);
    if (action == TraceEntry::SEGMENT_MAP ||
        action == TraceEntry::SEGMENT_UNMAP)
      set_mapped(entry->addr_, entry->size_,
                 action == TraceEntry::SEGMENT_UNMAP);
    for (const size_t address : blocks)
      EXPECT_TRUE(mapped.contains(address / kMiB));
    peak = std::max(peak, mapped.size());
  }
  return static_cast<int64_t>(peak * kMiB);
}

TEST_F(ShimTest, HistoryCountsMovedPagesOnce) {
  const auto record = [](bool enabled) {
    Device().recordHistory(enabled, nullptr, 1000,
                           caching::RecordContext::NEVER, /*clear=*/true, {});
  };
  const auto peak = [] {
    return caching::getDeviceStats(0).reserved_bytes[0].peak;
  };
  caching::resetPeakStats(0);
  record(true);
  const auto stop = c10::make_scope_exit([&] { record(false); });
  const std::vector<DataPtr> kept = Scatter();
  Allocate(192 * kMiB);
  EXPECT_EQ(PeakOfHistory(caching::snapshot()), peak());

  DataPtr moved = Allocate(160 * kMiB);
  EXPECT_EQ(PeakOfHistory(caching::snapshot()), peak());
  record(true);  // Now the history begins after the move.
  caching::recordStream(moved, c10::cuda::getStreamFromPool());
  moved.clear();
  ASSERT_EQ(Stat(0, "pending_bytes.all.current"), 160 * kMiB);
  EXPECT_EQ(PeakOfHistory(caching::snapshot()), peak());
  caching::emptyCache();
  EXPECT_EQ(PeakOfHistory(caching::snapshot()), peak());
  EXPECT_EQ(peak(), 512 * kMiB);
}

TEST_F(ShimTest, RunningOutNamesTheSettingThatMadeTheLimit) {
  const auto blames = [](const char* setting) {
    try {
      Allocate(2048 * kMiB);
    } catch (const c10::OutOfMemoryError& error) {
      return error.msg().find(std::string("raise ") + setting) !=
             std::string::npos;
    }
    return false;
  };
  caching::setMemoryFraction(0.01, 0);
  EXPECT_TRUE(blames("torch.cuda.set_per_process_memory_fraction"));
#if BLOCKYARD_TORCH_SINCE(2, 10)
  caching::setAllocatorSettings("per_process_memory_fraction:0.02");
  EXPECT_TRUE(blames("per_process_memory_fraction in"));
#endif
  ASSERT_EQ(blockyard_configure(nullptr, "limit:1GiB"), BLOCKYARD_OK);
  EXPECT_TRUE(blames("the `limit` option"));
  ASSERT_EQ(blockyard_configure(nullptr, "limit:none"), BLOCKYARD_OK);
}

// Does what blockyard.torch.region, pause and resume do.
class Tag {
 public:
  Tag() {
    blockyard_internal_torch_use_tags();
    EXPECT_EQ(blockyard_internal_create_tag("weights", &number_), BLOCKYARD_OK);
  }

  template <typename Body>
  auto Use(const Body& body) const {
    const int earlier = blockyard_internal_exchange_tag(number_);
    const auto end = c10::make_scope_exit(
        [earlier] { blockyard_internal_exchange_tag(earlier); });
    return body();
  }
  void SetPaused(bool paused) const {
    static std::multimap<int, blockyard_pool> pools;
    pools.clear();
    blockyard_internal_visit_tagged(
        [](int tag, int /*device*/, blockyard_pool pool) {
          pools.emplace(tag, pool);
        });
    for (const auto& [tag, pool] : pools) {
      if (tag != number_) continue;
      EXPECT_EQ(paused ? blockyard_pool_pause(nullptr, 0, pool, 0)
                       : blockyard_pool_resume(nullptr, 0, pool),
                BLOCKYARD_OK)
          << blockyard_last_error();
    }
  }

 private:
  int number_ = 0;
};

TEST_F(ShimTest, ATagHasItsTensorsAndGraphsOnPagesButNoBlasWorkspace) {
  caching::setAllocatorSettings("expandable_segments:False");
  const Tag tag;
  DataPtr workspace;
  DataPtr result;
  const DataPtr weights = tag.Use([] { return Allocate(32 * kMiB); });
  Fill(weights, 32 * kMiB, 1);
  const Graph graph = tag.Use([&] {
    return Graph({9, 0}, c10::cuda::getStreamFromPool(), [&] {
      getCurrentCUDABlasHandle(workspace);
      result = Allocate(32 * kMiB);
      Fill(result, 32 * kMiB, 2);
    });
  });
  EXPECT_TRUE(IsOnPages(weights) && IsOnPages(result));

  tag.SetPaused(true);
  EXPECT_EQ(Reserved(), 2 * kMiB);
  Fill(workspace, kMiB, 3);
  try {
    tag.Use([] { return Allocate(1); });
    ADD_FAILURE() << "a paused tag has served a request";
  } catch (const c10::Error& error) {
    EXPECT_NE(error.msg().find("tag 'weights'"), std::string::npos);
  }
  tag.SetPaused(false);
  graph.Replay();
  EXPECT_EQ(ByteAt(weights.get(), 0), 1);
  EXPECT_EQ(ByteAt(result.get(), 0), 2);
}

// These two come last, as a tracker cannot be removed.
TEST_F(ShimTest, MemPoolThatNcclRegistersGrowsBySegments) {
  const MemPool pool;
  const DataPtr before = pool.Take(kMiB);
  caching::attachAllocatorTraceTracker([](const TraceEntry&) {});
  EXPECT_EQ(caching::snapshot(pool.name()).segments.size(), 1);
  EXPECT_FALSE(IsOnPages(pool.Take(kMiB)));
  blockyard_block_info block = {.struct_size = sizeof(block)};
  blockyard_get_block_info(nullptr, before.get(), &block);
  EXPECT_EQ(blockyard_pool_pause(nullptr, 0, block.pool, 0),
            BLOCKYARD_ERROR_INVALID_STATE);
}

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
    caching::setAllocatorSettings("expandable_segments:False");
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
