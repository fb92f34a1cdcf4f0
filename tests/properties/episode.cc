#include "tests/properties/episode.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <random>
#include <sstream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "allocator/allocator.h"
#include "allocator/options.h"
#include "base/status_macros.h"
#include "tests/properties/event_checker.h"
#include "tests/properties/model.h"
#include "tests/properties/oracle.h"
#include "tests/properties/watched_driver.h"
#include "transfer/copy.h"
#include "transfer/peer_access.h"

namespace blockyard::internal {
namespace {

using Kind = ModelStream::Kind;

constexpr size_t kDeviceBytes = 512 * kMiB;
constexpr size_t kHostLimit = 24 * kMiB;
constexpr size_t kMostStreams = 10;

// Plays one episode. It keeps its side of docs/guarantees.md, with as little
// ordering between streams as that allows. Each new block is written, and each
// later use reads it, so any reuse that comes too early is a race.
//
// A step that has nothing to act on does nothing.
class Program {
 public:
  Program(const Episode& episode, Coverage& coverage);

  absl::Status Run();

 private:
  static constexpr int kDevices = 2;
  static constexpr std::array kHeaps = {0, 1, kHostDevice};
  using Call = absl::FunctionRef<absl::Status()>;
  using StreamFilter = absl::FunctionRef<bool(const ModelStream&)>;

  // The course of an episode.
  SimulatedOptions ChooseDriver();
  std::string ChooseOptions();
  void AddObserver();
  void RunShift(uint64_t end);
  void Step();
  void Audit();
  void Finish();
  void EmptyCache();
  void EmptyCacheOf(int device);
  void TrimCache();
  void ChangeOptions();
  void ChangeOutsideMemory();
  void TogglePeerAccess();

  // Makes a call of the allocator. If a fault fails it, the counters must be
  // right and a second try must not fail for that reason.
  absl::Status Try(Call call);
  void Must(Call call) { Check(Try(call)); }
  void Check(const absl::Status& status) { failure_.Update(status); }
  template <typename T>
  T Value(const absl::StatusOr<T>& result) {
    Check(result.status());
    return result.value_or(T{});
  }
  template <typename... Args>
  void Log(const absl::FormatSpec<Args...>& format, const Args&... args) {
    if (episode_.log == nullptr) return;
    *episode_.log << steps_ << ": " << absl::StrFormat(format, args...) << "\n";
  }

  size_t Below(size_t bound) { return random_() % bound; }
  bool OneIn(size_t count) { return Below(count) == 0; }
  // Null if there is none.
  template <typename Items, typename Filter>
  Items::pointer Pick(Items& items, const Filter& filter) {
    const size_t count = items.size();
    const size_t start = count == 0 ? 0 : Below(count);
    for (size_t i = 0; i < count; ++i) {
      auto& item = items[(start + i) % count];
      if (filter(item)) return &item;
    }
    return nullptr;
  }

  // Blocks and pools.
  size_t ChooseSize();
  size_t ChooseAlignment();
  void AllocateBlock();
  ModelBlock* AllocateOn(ModelStream& stream, size_t bytes);
  void AllocatePinned();
  // Admits the block, or judges the refusal and gives null.
  ModelBlock* Obtain(ModelBlock block,
                     absl::FunctionRef<absl::StatusOr<Address>()> allocate);
  // Also notes how much of the block is usable.
  void CheckAligned(ModelBlock& block);
  void Write(ModelBlock& block, ModelStream& stream);
  bool MayRead(const ModelBlock& block, const ModelStream& stream) const;
  void Read(const ModelBlock& block, const ModelStream& stream);
  void Record(ModelBlock& block, ModelStream& stream);
  void NoteRecorded(ModelBlock& block, ModelStream& stream);
  void UseBlock();
  void Use(ModelBlock& block, ModelStream& stream);
  void FreeBlock();
  void Free(ModelBlock& block);
  ModelStream* ChooseStreamToFreeOn(const ModelBlock& block);
  void CreatePool();
  void ReleasePool();
  void ClaimRange();
  void PauseForAWhile();
  void ActWhilePaused(int device, PoolId id);
  void Unspill();
  // Runs `change`, which gives the blocks of `device` other physical memory.
  void Repage(int device, absl::FunctionRef<void()> change);

  // Streams and graphs.
  ModelStream* PickStream(StreamFilter filter);
  // Whether work may be queued on it.
  bool IsUsable(const ModelStream& stream) const;
  void AddStream(ModelStream stream);
  EventHandle Mark(const ModelStream& stream);
  void Await(const ModelStream& stream, EventHandle event);
  void PayDebts(ModelStream& stream);
  void CreateStream();
  void ChurnStreams();
  void DestroyStream();
  void Destroy(ModelStream& stream);
  void End(ModelStream& stream);
  void DeclareOrRetireStream();
  void AdvanceStream();
  void WaitForStream();
  void WaitForDevices();
  void BeginCapture();
  void ForkCapture();
  void EndCapture();
  void LaunchGraph();
  void RetireGraph();
  void Retire(ModelGraph& graph);
  void DestroyGraph();
  void Destroy(ModelGraph& graph);

  const Episode episode_;
  Coverage& coverage_;
  std::mt19937_64 random_;
  const SimulatedOptions machine_;
  WatchedDriver driver_;
  Kernels& kernels_;
  Model model_;
  Oracle oracle_;
  EventChecker heard_;
  std::unique_ptr<Allocator> allocator_;

  absl::Status failure_;
  uint64_t steps_ = 0;
  uint32_t last_word_ = 0;
  size_t most_bytes_ = 0;   // Of a request.
  size_t most_blocks_ = 0;  // Live at once.
  bool orders_by_hand_ = false;
  bool spills_ = false;
  bool observes_ = false;
  bool finishing_ = false;
  std::array<bool, kDevices> reaches_peer_ = {};
  std::vector<ModelStream*> live_streams_;
  ModelGraph* capture_ = nullptr;
  std::vector<std::pair<int, EventHandle>> events_;
};

// The course of an episode, and the steps that change a whole device.

Program::Program(const Episode& episode, Coverage& coverage)
    : episode_(episode),
      coverage_(coverage),
      random_(episode.seed),
      machine_(ChooseDriver()),
      driver_(machine_, episode.lie, episode.faults),
      kernels_(driver_.kernels()),
      oracle_(model_, driver_) {}

SimulatedOptions Program::ChooseDriver() {
  return {.device_count = kDevices,
          .device_bytes = kDeviceBytes,
          .has_virtual_memory = !OneIn(12),
          .has_stream_ids = !OneIn(5),
          .has_graph_lifetimes = !OneIn(8),
          .has_device_events = !OneIn(4),
          .free_waits = OneIn(8),
          .unmap_waits = OneIn(8),
          .host_visible = false};
}

std::string Program::ChooseOptions() {
  std::string options = absl::StrCat("host_limit:", kHostLimit);
  if (OneIn(3)) options += OneIn(4) ? ",backing:pages" : ",backing:segments";
  spills_ =
      machine_.has_virtual_memory && !options.ends_with("segments") && OneIn(2);
  if (OneIn(5)) options += ",max_split_size:24MiB";
  orders_by_hand_ = OneIn(3);
  if (orders_by_hand_) options += ",handover:all_streams";
  Log("options %s; stream ids %d, graph lifetimes %d, virtual memory %d",
      options, machine_.has_stream_ids, machine_.has_graph_lifetimes,
      machine_.has_virtual_memory);
  return options;
}

absl::Status Program::Run() {
  most_bytes_ = (8 * kMiB) << Below(5);
  most_blocks_ = size_t{8} << Below(4);
  Options options = Value(ParseOptions(ChooseOptions()));
  // Either way, an episode does not depend on the clock.
  options.spill_idle_time = std::chrono::hours(OneIn(2) ? 0 : 1);
  allocator_ = std::make_unique<Allocator>(driver_, options);
  model_.limits = {{0, SIZE_MAX}, {1, SIZE_MAX}, {kHostDevice, kHostLimit}};
  if (OneIn(3)) AddObserver();
  ChangeOptions();
  for (int device = 0; device < kDevices; ++device) {
    AddStream({.ref = {device}, .kind = ModelStream::Kind::kLegacy});
    CreateStream();
  }

  // Each shift has a thread, and so per-thread streams, of its own. With
  // graphs, a second thread also moves the allocator's waits to the host.
  const bool one_shift = OneIn(2);
  while (steps_ < episode_.operations && failure_.ok()) {
    const uint64_t end =
        one_shift ? episode_.operations
                  : std::min(steps_ + 1 + Below(1000), episode_.operations);
    std::thread(&Program::RunShift, this, end).join();
  }
  if (failure_.ok()) Finish();
  coverage_["operations"] += steps_;
  coverage_["waits for an event"] +=
      driver_.call_count(SimulatedCall::kSynchronizeEvent);
  coverage_["device fences"] +=
      driver_.call_count(SimulatedCall::kRecordDeviceEvent);
  coverage_["faults"] += driver_.faults_caused();

  const std::vector<std::string> violations = driver_.violations();
  if (failure_.ok() && violations.empty()) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(
      "seed ", episode_.seed, ", by step ", steps_, ": ",
      violations.empty() ? failure_.ToString() : violations.front()));
}

void Program::AddObserver() {
  const auto notify = [](void* context, const Event& event) {
    auto& program = *static_cast<Program*>(context);
    program.driver_.Shielded([&] {
      program.Check(program.heard_.Hear(event));
      return true;
    });
  };
  Check(allocator_->AddObserver({notify, this}));
  observes_ = true;
  ++coverage_["observers"];
}

void Program::RunShift(uint64_t end) {
  for (int device = 0; device < kDevices; ++device) {
    AddStream({.ref = {device, ToPointer(StreamRef::kPerThreadHandle)},
               .kind = ModelStream::Kind::kPerThread,
               .blocking = true});
  }
  while (steps_ < end && failure_.ok() && driver_.violations().empty()) {
    ++steps_;
    Step();
    Check(oracle_.CheckLimits());
    Check(allocator_->CheckInvariants());
  }
  if (!driver_.violations().empty()) Check(absl::InternalError("a violation"));
  EndCapture();
  while (ModelStream* stream = PickStream([](const ModelStream& candidate) {
           return candidate.ref.is_per_thread();
         })) {
    End(*stream);
  }
}

void Program::Step() {
  using Choice = std::pair<size_t, void (Program::*)()>;
  static constexpr auto kPerMille = std::to_array<Choice>({
      {280, &Program::AllocateBlock},
      {30, &Program::AllocatePinned},
      {260, &Program::FreeBlock},
      {215, &Program::UseBlock},
      {60, &Program::AdvanceStream},
      {10, &Program::WaitForStream},
      {3, &Program::WaitForDevices},
      {16, &Program::CreateStream},
      {14, &Program::DestroyStream},
      {1, &Program::ChurnStreams},
      {10, &Program::DeclareOrRetireStream},
      {5, &Program::BeginCapture},
      {12, &Program::ForkCapture},
      {20, &Program::EndCapture},
      {12, &Program::LaunchGraph},
      {4, &Program::RetireGraph},
      {6, &Program::DestroyGraph},
      {3, &Program::CreatePool},
      {3, &Program::ReleasePool},
      {4, &Program::ClaimRange},
      {2, &Program::PauseForAWhile},
      {3, &Program::Unspill},
      {6, &Program::EmptyCache},
      {5, &Program::TrimCache},
      {5, &Program::ChangeOptions},
      {2, &Program::ChangeOutsideMemory},
      {3, &Program::TogglePeerAccess},
      {6, &Program::Audit},
  });
  size_t draw = Below(1000);
  for (const auto& [weight, step] : kPerMille) {
    if (draw < weight) {
      (this->*step)();
      return;
    }
    draw -= weight;
  }
}

absl::Status Program::Try(Call call) {
  const uint64_t faults = driver_.faults_caused();
  absl::Status status = driver_.Serve(call, /*with_faults=*/!finishing_);
  if (driver_.faults_caused() == faults) return status;
  Log("a fault, and the call gave %s", status.ToString());
  if (status.ok()) return status;
  Audit();
  return driver_.Serve(call, /*with_faults=*/false);
}

void Program::Audit() {
  for (const int device : kHeaps) {
    Check(oracle_.CheckCounters(*allocator_, device));
    Check(oracle_.CheckSnapshot(*allocator_, device));
  }
  Check(oracle_.CheckLookups(*allocator_));
  if (observes_ && heard_.live_blocks() != model_.blocks.size())
    Check(absl::InternalError("the observer has missed a block or a free"));
}

void Program::EmptyCache() { EmptyCacheOf(kHeaps[Below(kHeaps.size())]); }

void Program::EmptyCacheOf(int device) {
  Log("empty the cache of %d", device);
  const uint64_t faults = driver_.faults_caused();
  Must([&] { return allocator_->EmptyCache(device); });
  if (capture_ == nullptr && driver_.faults_caused() == faults) {
    Check(oracle_.CheckEmptied(device));
  }
}

void Program::TrimCache() {
  const int device = kHeaps[Below(kHeaps.size())];
  const size_t before = driver_.ledger().bytes(device);
  const size_t keep = 1 + Below(1 + (before / 2));
  Log("trim the cache of %d to %d bytes", device, keep);
  const uint64_t faults = driver_.faults_caused();
  Must([&] { return allocator_->TrimCache(device, keep); });
  if (capture_ == nullptr && driver_.faults_caused() == faults)
    Check(oracle_.CheckTrimmed(*allocator_, device, keep));
  if (driver_.ledger().bytes(device) < before) ++coverage_["trims"];
}

void Program::ChangeOptions() {
  const size_t limit = OneIn(5)
                           ? 2 * kDeviceBytes
                           : 16 * kMiB + Below(most_bytes_ * most_blocks_ / 4);
  const size_t page_mib = 2 * Below(5);
  const bool reuse_pending = OneIn(4);
  const size_t spill = spills_ && !OneIn(6) ? Below(8 * most_bytes_) : 0;
  const std::string options = absl::StrCat(
      "spill:", spill, ",limit:", limit, ",page_size:", page_mib,
      "MiB,reuse_pending:", reuse_pending, ",slack:", OneIn(3) ? 20 : 0, "%");
  Log("configure %s", options);
  Must([&] { return allocator_->Configure(options); });
  model_.limits[0] = model_.limits[1] = limit;
  model_.limits[SpillOf(0)] = model_.limits[SpillOf(1)] = spill;
}

void Program::ChangeOutsideMemory() {
  const int device = static_cast<int>(Below(kDevices));
  const size_t bytes = OneIn(2) ? 0 : kDeviceBytes - Below(kDeviceBytes / 2);
  Log("another process takes %d bytes of device %d", bytes, device);
  driver_.SetOutsideBytes(device, bytes);
}

void Program::TogglePeerAccess() {
  const int device = static_cast<int>(Below(kDevices));
  const bool enable = !reaches_peer_[device];
  if (capture_ != nullptr && !enable) return;  // That waits for the device.
  Log("peer access of device %d: %d", device, enable);
  Must([&] {
    return SetPeerAccess(*allocator_, device, 1 - device, enable).status();
  });
  reaches_peer_[device] = enable;
}

void Program::Finish() {
  finishing_ = true;
  Audit();
  for (ModelGraph& graph : model_.graphs) Destroy(graph);
  // Otherwise the allocator is destroyed with live blocks and queued work.
  if (!OneIn(4)) {
    while (!model_.blocks.empty()) Free(model_.blocks.back());
    WaitForDevices();
    for (size_t i = 0; i < model_.pools.size(); ++i) ReleasePool();
    for (const int device : kHeaps) EmptyCacheOf(device);
    Audit();
  }
  for (const int device : kHeaps) {
    const Counters counters = Value(allocator_->Stats(device));
    coverage_["page moves"] += counters.page_moves;
    coverage_["spills"] += counters.spills;
    coverage_["view reuses"] += counters.view_reuses;
    coverage_["waits by a stream"] += counters.stream_waits;
    coverage_["waits for a device"] += counters.device_waits;
  }
  while (ModelStream* stream = PickStream([](const ModelStream& candidate) {
           return !candidate.ref.is_default() &&
                  candidate.kind != ModelStream::Kind::kCreated;
         })) {
    Destroy(*stream);
  }
  allocator_.reset();

  for (const auto& [device, event] : events_) {
    Check(driver_.DestroyEvent(device, event));
  }
  for (int device = 0; device < kDevices; ++device) {
    if (Value(kernels_.TakeWrongWords(device)) > 0) {
      Check(absl::InternalError("a block held wrong words"));
    }
  }
  if (driver_.resources() != SimulatedResources{}) {
    std::ostringstream leak;
    leak << "the driver did not get back " << driver_.resources();
    Check(absl::InternalError(leak.str()));
  }
}

// The steps that make, use and free blocks and pools.

size_t Program::ChooseSize() {
  switch (Below(8)) {
    case 0:
      return 1 + Below(8 * kKiB);
    case 1:
      return 1 + Below(kMiB);
    case 2:  // Around the edges of size kinds and pages.
      return (kMiB << Below(4)) + Below(3) * 512 - 512 + Below(2);
    case 3:
    case 4:  // Sizes that recur.
      return (1 + Below(4)) * most_bytes_ / 8;
    case 5:
      return 1 + Below(most_bytes_);
    default:
      return 1 + Below(most_bytes_ / 4);
  }
}

size_t Program::ChooseAlignment() {
  return OneIn(8) ? kMaxAlignment >> Below(OneIn(2) ? 3 : 12) : kAlignment;
}

void Program::AllocateBlock() {
  if (model_.blocks.size() >= most_blocks_) FreeBlock();
  const bool in_capture = capture_ != nullptr && OneIn(2);
  // Mostly one device, so that its streams compete.
  const int device = OneIn(8) ? 1 : 0;
  ModelStream* stream = PickStream([&](const ModelStream& candidate) {
    return in_capture ? candidate.capturing : candidate.ref.device == device;
  });
  AllocateOn(*stream, ChooseSize());
}

// Gives null unless the block is live afterwards.
ModelBlock* Program::AllocateOn(ModelStream& stream, size_t bytes) {
  const int device = stream.ref.device;
  ModelBlock wanted = {.range = {.bytes = bytes},
                       .alignment = ChooseAlignment(),
                       .device = device,
                       .owner = &stream};
  if (stream.capturing) {
    wanted.pool = capture_->pool;
    wanted.graph = capture_;
  } else if (OneIn(4)) {
    wanted.pool = Pick(model_.pools, [&](const ModelPool& pool) {
      return pool.device == device && pool.id != kDefaultPool &&
             !pool.released && !pool.has_graph;
    });
  }
  PoolId pool = wanted.pool == nullptr ? kDefaultPool : wanted.pool->id;
  if (pool == kDefaultPool && OneIn(16)) pool = kLegacyPool;
  Log("allocate %d bytes aligned to %d on %d/%p in pool %d", wanted.range.bytes,
      wanted.alignment, device, stream.ref.handle, pool);
  ModelBlock* block = Obtain(wanted, [&] {
    return allocator_->Allocate(wanted.range.bytes, stream.ref, pool,
                                {.alignment = wanted.alignment});
  });
  if (block == nullptr) return nullptr;
  stream.seen = stream.seen || !stream.capturing;
  if (!IsUsable(stream)) {
    Free(*block);
    return nullptr;
  }
  Write(*block, stream);
  return block;
}

// A copy from a device block fills it, or else a kernel does.
void Program::AllocatePinned() {
  const size_t bytes = 64 + Below(OneIn(2) ? 64 * kKiB : 8 * kMiB);
  ModelStream* stream = PickStream([&](const ModelStream& candidate) {
    return IsUsable(candidate) && !candidate.capturing;
  });
  const size_t alignment = ChooseAlignment();
  Log("allocate %d pinned bytes aligned to %d", bytes, alignment);
  ModelBlock* block =
      Obtain({.range = {.bytes = bytes},
              .alignment = alignment,
              .device = kHostDevice},
             [&] {
               return allocator_->AllocatePinned(bytes, nullptr, kDefaultPool,
                                                 {.alignment = alignment});
             });
  if (block == nullptr) return;
  driver_.TouchFromHost(block->range);

  const Range target = block->touched();
  ModelBlock* source = Pick(model_.blocks, [&](const ModelBlock& candidate) {
    return candidate.device == stream->ref.device &&
           candidate.range.bytes >= target.bytes && MayRead(candidate, *stream);
  });
  if (source == nullptr || stream->ref.is_default()) {
    Write(*block, *stream);
    Record(*block, *stream);
    return;
  }
  Log("copy from %#x on %p", source->range.begin, stream->ref.handle);
  Await(*stream, source->written);
  Must([&] {
    return Copy(*allocator_, target.begin, source->range.begin, target.bytes,
                CopyKind::kDeviceToHost, stream->ref.handle);
  });
  NoteRecorded(*block, *stream);
  NoteRecorded(*source, *stream);
  block->word = source->word;
  block->written = Mark(*stream);
  ++coverage_["copies"];
}

ModelBlock* Program::Obtain(
    ModelBlock block, absl::FunctionRef<absl::StatusOr<Address>()> allocate) {
  driver_.ledger().ChargeTo(block.pool);
  const absl::Status status = Try([&] {
    const absl::StatusOr<Address> address = allocate();
    block.range.begin = address.value_or(0);
    return address.status();
  });
  Log("  gave %#x", block.range.begin);
  if (status.ok()) {
    driver_.ledger().ChargeUnder(block.range.begin);
    if (block.alignment > kAlignment) CheckAligned(block);
    Check(oracle_.Admit(block.usable()));
    return &model_.blocks.emplace_back(std::move(block));
  }
  if (!absl::IsResourceExhausted(status)) {
    Check(status);
  } else if (capture_ == nullptr) {
    const size_t lead = block.alignment - kAlignment;
    // The lead may take a small request to the large arena.
    const size_t bytes = lead == 0
                             ? block.range.bytes
                             : std::max(block.range.bytes, kMiB + 1) + lead;
    Check(oracle_.CheckRefusal(block.device, bytes));
    ++coverage_["refusals"];
  }
  return nullptr;
}

void Program::CheckAligned(ModelBlock& block) {
  const auto [begin, bytes] = block.range;
  const bool is_stitched = !Value(allocator_->PartsOf(begin)).empty();
  ++coverage_[is_stitched ? "aligned stitched blocks" : "aligned blocks"];
  block.spare_bytes = Value(allocator_->UsableBytes(begin)) - bytes;
  const size_t most = RoundUp(std::max(bytes, kMiB + 1), kAlignment) +
                      (is_stitched ? block.alignment : 0);
  if (begin % block.alignment != 0 || block.usable().bytes < bytes ||
      block.usable().bytes > most)
    Check(absl::InternalError("an aligned block has the wrong start or size"));
}

void Program::Write(ModelBlock& block, ModelStream& stream) {
  if (!stream.capturing) PayDebts(stream);
  block.word = ++last_word_;
  Check(kernels_.Stamp(stream.ref, block.touched(), block.word));
  block.written = Mark(stream);
}

bool Program::MayRead(const ModelBlock& block,
                      const ModelStream& stream) const {
  if (!IsUsable(stream)) return false;
  if (block.graph != nullptr) {
    return block.graph == capture_ && stream.capturing;
  }
  const bool near =
      block.device == kHostDevice || block.device == stream.ref.device;
  if (!stream.capturing) return near || reaches_peer_[stream.ref.device];
  // The graph's own pool may hand the block out again in this capture, and each
  // launch would then overwrite what the next one reads.
  return near && block.pool != capture_->pool;
}

void Program::Read(const ModelBlock& block, const ModelStream& stream) {
  Log("read %#x on %d/%p", block.range.begin, stream.ref.device,
      stream.ref.handle);
  if (stream.capturing && block.graph == nullptr) {
    capture_->launch_after.push_back(block.written);
    if (block.pool != nullptr && block.pool->captured)
      ++coverage_["reads of another graph's pool"];
  } else {
    Await(stream, block.written);
  }
  Check(kernels_.Verify(stream.ref, block.touched(), block.word));
}

void Program::Record(ModelBlock& block, ModelStream& stream) {
  Log("record %#x on %d/%p", block.range.begin, stream.ref.device,
      stream.ref.handle);
  const Address inside = block.range.begin + Below(block.range.bytes);
  const Address address = OneIn(4) ? inside : block.range.begin;
  Must([&] {
    return allocator_->RecordStream(address, stream.ref.handle,
                                    stream.ref.device);
  });
  NoteRecorded(block, stream);
}

void Program::NoteRecorded(ModelBlock& block, ModelStream& stream) {
  if (stream.capturing) {
    capture_->recorded.push_back(block.usable());
  } else {
    block.recorded.push_back(&stream);
  }
}

void Program::UseBlock() {
  ModelBlock* block = Pick(model_.blocks, [](const auto&) { return true; });
  if (block == nullptr) return;
  ModelStream* stream = OneIn(3) ? block->owner : nullptr;
  if (!block->recorded.empty() && OneIn(3)) stream = block->recorded.back();
  if (stream == nullptr || !MayRead(*block, *stream)) {
    stream = PickStream([&](const ModelStream& candidate) {
      return MayRead(*block, candidate);
    });
  }
  if (stream != nullptr) Use(*block, *stream);
}

void Program::Use(ModelBlock& block, ModelStream& stream) {
  Read(block, stream);
  // Only a record tells the allocator that a graph uses an older block.
  const bool joins_graph = stream.capturing && block.graph == nullptr;
  const bool covered =
      &stream == block.owner || std::ranges::count(block.recorded, &stream) > 0;
  if (covered && !joins_graph) return;
  if (orders_by_hand_ && !stream.capturing && stream.seen &&
      block.pool == nullptr && block.device == stream.ref.device && !OneIn(4)) {
    block.ordered_by_hand.push_back(Mark(stream));
    ++coverage_["uses ordered by hand"];
  } else {
    Record(block, stream);
  }
}

void Program::FreeBlock() {
  // Mostly young ones, as in real programs.
  if (model_.blocks.empty()) return;
  const size_t count = model_.blocks.size();
  Free(model_.blocks[count - 1 - std::min(Below(count), Below(count))]);
}

void Program::Free(ModelBlock& block) {
  const Address address = block.range.begin;
  ModelStream* stream = OneIn(4) ? ChooseStreamToFreeOn(block) : nullptr;
  oracle_.Dismiss(block.usable());
  if (stream == nullptr) {
    Log("free %#x", address);
    Must([&] { return allocator_->Free(address); });
  } else {
    if (block.word != 0 && MayRead(block, *stream)) Read(block, *stream);
    Log("free %#x on %p", address, stream->ref.handle);
    Must([&] { return allocator_->FreeOnStream(address, stream->ref.handle); });
    NoteRecorded(block, *stream);
  }
  for (const EventHandle use : block.ordered_by_hand) {
    block.owner->owed.push_back(use);
  }
  if (block.pool != nullptr) block.pool->last_freed = block.usable();
  model_.blocks.erase(model_.blocks.begin() + (&block - model_.blocks.data()));
}

ModelStream* Program::ChooseStreamToFreeOn(const ModelBlock& block) {
  const bool own = OneIn(2);
  ModelStream* stream = PickStream([&](const ModelStream& candidate) {
    // A default stream would be that of the block's device.
    return (!own || &candidate == block.owner) &&
           (!candidate.ref.is_default() ||
            candidate.ref.device == block.device);
  });
  if (stream == nullptr || machine_.has_stream_ids) return stream;
  // Without ids, the handle stands for every stream that has had it.
  const auto had_handle = [&](const ModelStream* user) {
    return user != nullptr && user != stream &&
           user->ref.handle == stream->ref.handle;
  };
  const bool ambiguous = had_handle(block.owner) ||
                         std::ranges::any_of(block.recorded, had_handle);
  return ambiguous ? nullptr : stream;
}

void Program::CreatePool() {
  const int device = OneIn(8) ? 1 : 0;
  PoolOptions options = {.locked = OneIn(3)};
  if (OneIn(3)) {
    options.allocate = [this, device](size_t bytes, StreamRef /*stream*/) {
      return driver_.Shielded(
          [&] { return driver_.AllocateSegment(device, bytes).value_or(0); });
    };
    options.deallocate = [this](Range segment, int owner) {
      Check(driver_.Shielded(
          [&] { return driver_.FreeSegment(owner, segment.begin); }));
    };
  } else if (OneIn(2)) {
    options.backing = OneIn(2) ? Backing::kPages : Backing::kSegments;
  }
  ModelPool pool = {.device = device, .locked = options.locked};
  Must([&] {
    const absl::StatusOr<PoolId> id = allocator_->CreatePool(device, options);
    pool.id = id.value_or(kDefaultPool);
    return id.status();
  });
  Log("create pool %d of device %d, locked %d", pool.id, device, pool.locked);
  model_.pools.push_back(pool);
}

void Program::ReleasePool() {
  ModelPool* pool = Pick(model_.pools, [](const ModelPool& candidate) {
    return candidate.id != kDefaultPool && !candidate.released &&
           !candidate.has_graph;
  });
  if (pool == nullptr) return;
  Log("release pool %d of device %d", pool->id, pool->device);
  Must([&] { return allocator_->ReleasePool(pool->device, pool->id); });
  pool->released = true;
}

// Takes back the start of a pool's last freed block.
void Program::ClaimRange() {
  ModelPool* pool = Pick(model_.pools, [](const ModelPool& candidate) {
    return candidate.locked && !candidate.released && !candidate.has_graph &&
           candidate.last_freed.has_value();
  });
  if (pool == nullptr || capture_ != nullptr) return;
  const Range freed = pool->last_freed.value_or(Range{});
  const auto overlaps = [freed](Range range) {
    return range.begin < freed.end() && freed.begin < range.end();
  };
  if (std::ranges::any_of(model_.blocks, overlaps, &ModelBlock::usable)) return;
  const size_t least = freed.bytes > kMiB ? kMiB + 1 : 1;
  const Range range = {freed.begin, least + Below(freed.bytes - least + 1)};
  ModelStream* stream = PickStream([&](const ModelStream& candidate) {
    return candidate.ref.device == pool->device;
  });
  for (const ModelGraph& graph : model_.graphs) {
    if (std::ranges::none_of(graph.recorded, overlaps)) continue;
    // The program cannot know when a destroyed graph lets go.
    if (!graph.handle.has_value()) return;
    const absl::Status status =
        Try([&] { return allocator_->Claim(freed, stream->ref, pool->id); });
    if (!absl::IsInvalidArgument(status))
      Check(
          absl::InternalError("a claim of what a graph keeps was not refused"));
    ++coverage_["refused claims"];
    return;
  }
  Log("claim %d bytes at %#x on %p", range.bytes, range.begin,
      stream->ref.handle);
  for (const ModelStream& user : model_.streams) {
    if (user.alive) {
      Await(*stream, Mark(user));
    } else if (user.ended.has_value()) {
      Await(*stream, *user.ended);
    }
  }
  ModelBlock* block = Obtain(
      {.range = range, .device = pool->device, .owner = stream, .pool = pool},
      [&]() -> absl::StatusOr<Address> {
        BLOCKYARD_RETURN_IF_ERROR(
            allocator_->Claim(range, stream->ref, pool->id));
        return range.begin;
      });
  if (block != nullptr) Write(*block, *stream);
  ++coverage_["claims"];
}

void Program::PauseForAWhile() {
  const ModelPool* pool =
      OneIn(2) ? nullptr : Pick(model_.pools, [](const ModelPool& candidate) {
        return candidate.id != kDefaultPool && !candidate.released;
      });
  const int device = pool == nullptr ? 0 : pool->device;
  const PoolId id = pool == nullptr ? kDefaultPool : pool->id;
  // The simulated driver makes real copies, so large pools seldom pause.
  const PoolCounters counters =
      Value(allocator_->PoolStats(device, id, /*count_blocks=*/true));
  if (counters.active_bytes.current() > 12 * kMiB && !OneIn(16)) return;
  Log("pause pool %d of device %d", id, device);
  Repage(device, [&] {
    const absl::Status paused = Try(
        [&] { return allocator_->PausePool(device, id, /*discard=*/false); });
    if (absl::IsFailedPrecondition(paused)) {
      Log("  refused: %s", paused.ToString());
      return;
    }
    Check(paused);
    ++coverage_["pauses"];
    ActWhilePaused(device, id);
    Log("resume");
    driver_.ledger().ChargeTo(pool);
    const auto resume = [&] { return allocator_->ResumePool(device, id); };
    const absl::Status resumed = Try(resume);
    if (!absl::IsResourceExhausted(resumed)) {
      Check(resumed);
      return;
    }
    ++coverage_["refused resumes"];
    Audit();
    Check(oracle_.CheckLimits());
    driver_.SetOutsideBytes(device, 0);
    Must([&] {
      return allocator_->Configure(spills_ ? "limit:none,spill:1GiB"
                                           : "limit:none");
    });
    for (const int each : {0, 1}) {
      model_.limits[each] = SIZE_MAX;
      model_.limits[SpillOf(each)] = spills_ ? kGiB : 0;
    }
    Must(resume);
  });
}

void Program::ActWhilePaused(int device, PoolId id) {
  if (!absl::IsFailedPrecondition(
          Try([&] { return allocator_->Allocate(1, {device}, id).status(); })))
    Check(absl::InternalError("a paused pool did not refuse a request"));
  for (size_t left = Below(4); left > 0; --left) {
    ModelBlock* block =
        Pick(model_.blocks, [device](const ModelBlock& candidate) {
          return candidate.device == device;
        });
    if (block == nullptr) break;
    block->word = 0;  // So that the free does not read it.
    Free(*block);
  }
  if (OneIn(2)) EmptyCacheOf(OneIn(2) ? device : kHostDevice);
  if (OneIn(4)) TogglePeerAccess();
  if (OneIn(3)) driver_.SetOutsideBytes(device, kDeviceBytes);
  Audit();
  Check(allocator_->CheckInvariants());
}

void Program::Unspill() {
  const int device = OneIn(8) ? 1 : 0;
  const size_t before = Value(allocator_->Stats(device)).spilled_live_bytes;
  if (before == 0 || capture_ != nullptr) return;
  if (OneIn(2)) ChangeOptions();
  Log("unspill device %d", device);
  driver_.ledger().ChargeTo(nullptr);
  driver_.ledger().SetSwapping(true);
  Repage(device, [&] { Must([&] { return allocator_->Unspill(device); }); });
  driver_.ledger().SetSwapping(false);
  if (Value(allocator_->Stats(device)).spilled_live_bytes < before)
    ++coverage_["unspills"];
}

void Program::Repage(int device, absl::FunctionRef<void()> change) {
  for (const ModelBlock& block : model_.blocks) {
    if (block.device == device) oracle_.Dismiss(block.usable());
  }
  change();
  for (const ModelBlock& block : model_.blocks) {
    if (block.device == device) Check(oracle_.Admit(block.usable()));
  }
}

// The steps that make, advance, capture and destroy streams.

ModelStream* Program::PickStream(StreamFilter filter) {
  ModelStream** picked = Pick(live_streams_, [&](const ModelStream* stream) {
    return filter(*stream);
  });
  return picked == nullptr ? nullptr : *picked;
}

bool Program::IsUsable(const ModelStream& stream) const {
  if (stream.kind != Kind::kLegacy || capture_ == nullptr) return stream.alive;
  return std::ranges::none_of(capture_->streams, [&](const ModelStream* other) {
    return other->blocking && other->ref.device == stream.ref.device;
  });
}

void Program::AddStream(ModelStream stream) {
  constexpr std::array kLags = {size_t{0}, size_t{2}, size_t{10},
                                kLagUntilHostWaits, kLagUntilHostWaits};
  Check(driver_.SetLag(stream.ref, kLags[Below(kLags.size())]));
  stream.seen = stream.kind == Kind::kLegacy || stream.kind == Kind::kCreated;
  live_streams_.push_back(&model_.streams.emplace_back(std::move(stream)));
}

EventHandle Program::Mark(const ModelStream& stream) {
  const EventHandle event = Value(driver_.CreateEvent(stream.ref.device));
  events_.emplace_back(stream.ref.device, event);
  Check(driver_.RecordEvent(event, stream.ref));
  return event;
}

void Program::Await(const ModelStream& stream, EventHandle event) {
  Check(driver_.WaitForEvent(stream.ref, event));
}

void Program::PayDebts(ModelStream& stream) {
  for (const EventHandle event : std::exchange(stream.owed, {})) {
    Await(stream, event);
  }
}

void Program::CreateStream() {
  if (live_streams_.size() >= kMostStreams) return;
  const int device = OneIn(5) ? 1 : 0;
  ModelStream stream = {.kind = OneIn(2) ? Kind::kCreated : Kind::kForeign,
                        .blocking = OneIn(6)};
  const StreamOptions options = {.blocking = stream.blocking};
  if (stream.kind == Kind::kForeign) {
    stream.ref = Value(driver_.CreateStream(device, options));
  } else {
    stream.announced = OneIn(2);
    Must([&] {
      const absl::StatusOr<StreamRef> created =
          allocator_->CreateStream(device, options, stream.announced);
      stream.ref = created.value_or(StreamRef{});
      return created.status();
    });
  }
  Log("create stream %d/%p: foreign %d, blocking %d", device, stream.ref.handle,
      stream.kind == Kind::kForeign, stream.blocking);
  AddStream(stream);
}

// Foreign streams come and go, and leave the allocator no way to ask about
// them. A few call for a device fence, and hundreds for one stand-in for them
// all.
void Program::ChurnStreams() {
  if (!OneIn(3)) return;
  const size_t count = orders_by_hand_ && OneIn(4) ? 600 : 40;
  uint64_t tracked = 0;
  for (size_t i = 0; i < count && failure_.ok(); ++i) {
    AddStream({.ref = Value(driver_.CreateStream(0, {}))});
    ModelStream& stream = model_.streams.back();
    if (ModelBlock* own = AllocateOn(stream, 1 + Below(8 * kKiB))) Free(*own);
    ModelBlock* block = Pick(model_.blocks, [&](const ModelBlock& candidate) {
      return MayRead(candidate, stream);
    });
    if (block != nullptr && OneIn(4)) Use(*block, stream);
    Destroy(stream);
    const uint64_t before =
        std::exchange(tracked, Value(allocator_->Stats(0)).streams);
    if (orders_by_hand_ && before > tracked + 200) ++coverage_["stand-ins"];
  }
}

void Program::DestroyStream() {
  ModelStream* stream = PickStream([](const ModelStream& candidate) {
    return !candidate.ref.is_default() && !candidate.capturing;
  });
  if (stream != nullptr) Destroy(*stream);
}

void Program::Destroy(ModelStream& stream) {
  Log("destroy stream %p", stream.ref.handle);
  End(stream);
  if (stream.kind == Kind::kCreated) {
    Must([&] { return allocator_->DestroyStream(stream.ref.handle); });
    return;
  }
  if (stream.kind == Kind::kDeclared) {
    Must([&] { return allocator_->RetireStream(stream.ref.handle); });
  }
  Check(driver_.DestroyStream(stream.ref));
}

void Program::End(ModelStream& stream) {
  stream.ended = Mark(stream);
  stream.alive = false;
  std::erase(live_streams_, &stream);
}

void Program::DeclareOrRetireStream() {
  ModelStream* stream = PickStream([](const ModelStream& candidate) {
    return !candidate.ref.is_default() && !candidate.capturing;
  });
  if (stream == nullptr) return;
  if (stream->kind == Kind::kDeclared && !OneIn(4)) {
    Log("retire stream %p", stream->ref.handle);
    Must([&] { return allocator_->RetireStream(stream->ref.handle); });
    stream->kind = Kind::kForeign;
    stream->announced = stream->seen = false;
    return;
  }
  stream->announced = OneIn(2);
  Log("declare stream %p, announced %d", stream->ref.handle, stream->announced);
  Must([&] {
    return allocator_->DeclareStream(stream->ref, stream->announced);
  });
  if (stream->kind == Kind::kForeign) stream->kind = Kind::kDeclared;
  stream->seen = true;
}

void Program::AdvanceStream() {
  if (OneIn(10)) {
    driver_.AdvanceAll();
    return;
  }
  const ModelStream* stream = PickStream([](const auto&) { return true; });
  Check(driver_.Advance(stream->ref, OneIn(2) ? SIZE_MAX : Below(8)));
}

void Program::WaitForStream() {
  if (capture_ != nullptr) return;
  const ModelStream* stream = PickStream([](const auto&) { return true; });
  Log("wait for %d/%p", stream->ref.device, stream->ref.handle);
  Must([&] { return allocator_->SynchronizeStream(stream->ref); });
}

// Only after this does the program know that destroyed graphs have ended.
void Program::WaitForDevices() {
  if (capture_ != nullptr) return;
  Log("wait for the devices");
  for (int device = 0; device < kDevices; ++device) {
    Check(driver_.SynchronizeDevice(device));
  }
  for (ModelGraph& graph : model_.graphs) {
    if (graph.handle.has_value() || graph.pool == nullptr) continue;
    ModelPool& pool = *std::exchange(graph.pool, nullptr);
    pool.has_graph = false;
    if (!machine_.has_graph_lifetimes) continue;
    pool.released = pool.released || pool.id == kDefaultPool;
    graph.recorded.clear();
  }
}

void Program::BeginCapture() {
  ModelStream* origin = PickStream([](const ModelStream& candidate) {
    return candidate.kind != Kind::kLegacy;
  });
  if (capture_ != nullptr || origin == nullptr) return;
  const int device = origin->ref.device;
  ModelPool* pool = Pick(model_.pools, [&](const ModelPool& candidate) {
    return candidate.device == device && candidate.id != kDefaultPool &&
           !candidate.released && !candidate.has_graph;
  });
  if (pool == nullptr || OneIn(2)) {
    pool = &model_.pools.emplace_back(ModelPool{.device = device});
  }
  pool->captured = pool->has_graph = true;
  pool->last_freed.reset();
  const bool announced = origin->announced || OneIn(4);
  const auto mode = static_cast<CaptureMode>(Below(3));
  Log("begin a capture on %d/%p in pool %d, announced %d", device,
      origin->ref.handle, pool->id, announced);
  if (announced) Must([&] { return allocator_->BeginCapture(device); });

  capture_ = &model_.graphs.emplace_back(ModelGraph{
      .pool = pool, .announced = announced, .launch_after = {Mark(*origin)}});
  Check(kernels_.BeginCapture(origin->ref, mode));
  capture_->streams.push_back(origin);
  origin->capturing = true;
  // The allocator learns of a foreign stream's capture only from a call in it.
  AllocateOn(*origin, ChooseSize());
}

void Program::ForkCapture() {
  if (capture_ == nullptr) return;
  const ModelStream& origin = *capture_->streams.front();
  ModelStream* branch = PickStream([&](const ModelStream& candidate) {
    return candidate.kind != Kind::kLegacy && !candidate.capturing &&
           candidate.ref.device == origin.ref.device &&
           (capture_->announced || !candidate.announced);
  });
  if (branch == nullptr) return;
  Log("fork the capture to %p", branch->ref.handle);
  capture_->launch_after.push_back(Mark(*branch));
  Await(*branch, Mark(origin));
  capture_->streams.push_back(branch);
  branch->capturing = true;
}

void Program::EndCapture() {
  if (capture_ == nullptr) return;
  Log("end the capture");
  const ModelStream& origin = *capture_->streams.front();
  for (ModelStream* stream : std::exchange(capture_->streams, {})) {
    if (stream != &origin) Await(origin, Mark(*stream));
    stream->capturing = false;
    capture_->pool->users.push_back(stream);
  }
  // Launches must follow other work on the pool's blocks. The marks of the
  // capturing streams miss that of earlier streams with the same handles.
  for (const ModelStream* user : capture_->pool->users) {
    if (user->ended.has_value()) capture_->launch_after.push_back(*user->ended);
  }
  const absl::StatusOr<GraphHandle> graph = kernels_.EndCapture(origin.ref);
  Check(graph.status());
  if (graph.ok()) capture_->handle = *graph;
  if (std::exchange(capture_, nullptr)->announced) {
    Must([&] { return allocator_->EndCapture(origin.ref.device); });
  }
  ++coverage_["captures"];
}

void Program::LaunchGraph() {
  ModelGraph* graph = Pick(model_.graphs, [](const ModelGraph& candidate) {
    return candidate.handle.has_value() && !candidate.retired;
  });
  if (graph == nullptr) return;
  const ModelStream* stream = PickStream([&](const ModelStream& candidate) {
    return IsUsable(candidate) && !candidate.capturing &&
           candidate.ref.device == graph->pool->device;
  });
  if (stream == nullptr) return;
  Log("launch graph %p on %p", graph, stream->ref.handle);
  for (const EventHandle event : graph->launch_after) Await(*stream, event);
  Check(kernels_.Launch(graph->handle.value_or(GraphHandle{}), stream->ref));
  graph->last_launch = Mark(*stream);
  ++coverage_["launches"];
}

void Program::RetireGraph() {
  ModelGraph* graph = Pick(model_.graphs, [](const ModelGraph& candidate) {
    return candidate.last_launch.has_value() && !candidate.retired;
  });
  if (graph != nullptr) Retire(*graph);
}

// The graph is not launched again, so any stream or graph may read its results.
void Program::Retire(ModelGraph& graph) {
  graph.retired = true;
  if (!graph.last_launch.has_value()) return;
  Log("retire graph %p", &graph);
  for (ModelBlock& block : model_.blocks) {
    if (block.graph != &graph) continue;
    block.graph = nullptr;
    block.written = *graph.last_launch;
  }
}

void Program::DestroyGraph() {
  ModelGraph* graph = Pick(model_.graphs, [](const ModelGraph& candidate) {
    return candidate.handle.has_value();
  });
  if (graph == nullptr) return;
  Destroy(*graph);
  // A pool may be released after its graph, while launches still run.
  ModelPool& pool = *graph->pool;
  if (pool.id == kDefaultPool || OneIn(2)) return;
  Log("release pool %d of device %d", pool.id, pool.device);
  Must([&] { return allocator_->ReleasePool(pool.device, pool.id); });
  pool.released = true;
}

void Program::Destroy(ModelGraph& graph) {
  if (!graph.handle.has_value()) return;
  Retire(graph);
  Log("destroy graph %p", &graph);
  Check(kernels_.DestroyGraph(*graph.handle));
  graph.handle.reset();
}

}  // namespace

absl::Status Play(const Episode& episode, Coverage& coverage) {
  return Program(episode, coverage).Run();
}

}  // namespace blockyard::internal
