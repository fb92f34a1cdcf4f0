#include "allocator/allocator.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <cstddef>
#include <exception>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/block_lookup.h"
#include "allocator/blocks/address_map.h"
#include "allocator/blocks/block.h"
#include "allocator/heap/heap.h"
#include "allocator/heap_table.h"
#include "allocator/hit_path.h"  // IWYU pragma: keep
#include "allocator/observers.h"
#include "allocator/options.h"
#include "allocator/stream_registry.h"
#include "allocator/types.h"
#include "base/bytes.h"
#include "base/format.h"
#include "base/ids.h"
#include "base/mutex.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "driver/types.h"
#include "stats/counters.h"
#include "stats/out_of_memory.h"
#include "stats/snapshot.h"

namespace blockyard::internal {
namespace {

constexpr int kMaxAttempts = 64;

Event BlockEvent(Event::Kind kind, const BlockInfo& block) {
  return {.kind = kind,
          .device = block.device,
          .range = {.begin = block.range.begin, .bytes = block.requested_bytes},
          .stream = block.stream,
          .pool = block.pool,
          .id = block.id,
          .backing = block.backing};
}

// A device that is not in use has no other pools.
absl::Status CheckIsBuiltIn(int device, PoolId pool) {
  if (pool <= kLegacyPool) return absl::OkStatus();
  return absl::InvalidArgumentError(
      SafeFormat("device %d has no pool %d", device, pool));
}

absl::Status InPool(const char* verb, int device, PoolId pool,
                    const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(),
          SafeFormat("cannot %s pool %d of device %d: %s", verb, pool, device,
                     std::string(status.message()))};
}

// Calls a pool's own `allocate`, and refuses memory that `allocator` has
// already: an address can belong to only one of its blocks.
absl::StatusOr<Address> AllocateOutside(const Allocator& allocator, int device,
                                        const PoolOptions& pool, size_t bytes,
                                        StreamRef stream) {
  BLOCKYARD_ASSIGN_OR_RETURN(const Address begin, pool.allocate(bytes, stream));
  if (begin == 0) return 0;
  try {
    if (!allocator.Holds({begin, bytes})) return begin;
  } catch (const std::bad_alloc&) {
    pool.deallocate({begin, bytes}, device);
    throw;
  }
  pool.deallocate({begin, bytes}, device);
  return absl::InvalidArgumentError(SafeFormat(
      "the pool's `allocate` gave %#x, which is memory of this same allocator; "
      "take it from the driver or from another allocator",
      begin));
}

}  // namespace

Allocator::Allocator(Driver& driver, Options options)
    : driver_(driver),
      has_red_zones_(options.nvtx),
      heaps_(std::make_unique<HeapTable>(driver, std::move(options))) {}

Allocator::~Allocator() {
  // The heaps that a child has inherited are its parent's to release.
  if (heaps_->in_forked_child()) std::ignore = heaps_.release();
}

Options Allocator::options() const { return heaps_->options(); }

absl::Status Allocator::Configure(std::string_view text) {
  return heaps_->Configure(text);
}

absl::Status Allocator::CheckProcess() const { return heaps_->CheckProcess(); }

absl::Status Allocator::CheckDevice(int device,
                                    std::string_view argument) const {
  return heaps_->CheckDevice(device, argument);
}

int Allocator::AmbientDevice() const { return heaps_->AmbientDevice(); }

// Making blocks.

absl::StatusOr<Address> Allocator::Allocate(size_t bytes, StreamRef stream,
                                            PoolId pool,
                                            RequestOptions options) {
  if (stream.device == kHostDevice) return CheckDevice(stream.device);
  if (options.alignment <= kAlignment) {
    if (const Address address = TryAllocate(bytes, stream, pool))
      return address;
    if (const Address address =
            TryAllocateObserved(stream.device, bytes, stream.handle, pool))
      return address;
  }
  BLOCKYARD_RETURN_IF_ERROR(CheckDevice(stream.device));
  return AllocateSlowly(stream.device, bytes, stream, pool, options);
}

absl::StatusOr<Address> Allocator::AllocatePinned(size_t bytes, void* stream,
                                                  PoolId pool,
                                                  RequestOptions options) {
  if (pool <= kLegacyPool) {
    stream = nullptr;
    pool = kDefaultPool;
  }
  if (pool == kDefaultPool && options.alignment <= kAlignment) {
    if (const Address address = TryAllocatePinned(bytes)) return address;
    if (const Address address =
            TryAllocateObserved(kHostDevice, bytes, stream, pool))
      return address;
  }
  BLOCKYARD_RETURN_IF_ERROR(CheckProcess());
  return AllocateSlowly(kHostDevice, bytes, {AmbientDevice(), stream}, pool,
                        options);
}

absl::StatusOr<Address> Allocator::AllocateSlowly(int device, size_t bytes,
                                                  StreamRef stream, PoolId pool,
                                                  RequestOptions options) {
  assert(std::has_single_bit(options.alignment) &&
         options.alignment <= kMaxAlignment);
  if (bytes == 0) return 0;
  BLOCKYARD_ASSIGN_OR_RETURN(Heap * heap, heaps_->Get(device));
  for (int attempt = 0;; ++attempt) {
    const auto ask = [&](bool may_spill) {
      return bytes <= kMaxRequestBytes
                 ? heap->Allocate(bytes, stream, pool, may_spill,
                                  options.alignment)
                 : absl::ResourceExhaustedError("");
    };
    absl::StatusOr<BlockInfo> block = ask(/*may_spill=*/false);
    if (absl::IsResourceExhausted(block.status())) {
      if (MayTryAgain(device, bytes, attempt)) continue;
      if (heap->CanSpill()) block = ask(/*may_spill=*/true);
    }
    if (block.ok()) {
      if (block->spilled_bytes > 0) has_spilled_ = true;
      return NotifyAllocated(BlockEvent(Event::Kind::kAllocate, *block));
    }
    if (!absl::IsResourceExhausted(block.status())) return block.status();

    if (options.is_trial) return absl::ResourceExhaustedError("out of memory");
    absl::Status error = OutOfMemoryError(
        heap->NoteFailure(bytes, options.alignment, pool), block.status());
    heaps_->services().observers.Notify({.kind = Event::Kind::kOutOfMemory,
                                         .device = device,
                                         .range = {.bytes = bytes},
                                         .stream = stream.handle,
                                         .pool = pool});
    return error;
  }
}

bool Allocator::MayTryAgain(int device, size_t bytes, int attempt) {
  if (attempt >= kMaxAttempts) return false;
  OutOfMemoryCallback callback;
  std::vector<OutOfMemoryHook> hooks;
  {
    const ScopedLock lock(mutex_);
    callback = on_out_of_memory_;
    hooks = hooks_;
  }
  return (callback && callback(device, bytes, attempt)) ||
         std::ranges::any_of(hooks, [&](const OutOfMemoryHook& hook) {
           return hook.run(hook.context, device, bytes, attempt) != 0;
         });
}

absl::Status Allocator::OutOfMemoryError(Shortage shortage,
                                         const absl::Status& cause) {
  shortage.cause = std::string(cause.message());
  if (shortage.limit_bytes.has_value())
    shortage.limit_name = NameOfLimit(shortage);
  ScopeSource scope_source;
  {
    const ScopedLock lock(mutex_);
    scope_source = scope_source_;
  }
  if (scope_source) shortage.scopes = scope_source(shortage.device);
  if (shortage.device != kHostDevice) {
    const RelaxedCaptureScope relaxed(driver_);
    const absl::StatusOr<MemoryInfo> memory =
        driver_.QueryMemory(shortage.device);
    if (memory.ok()) shortage.device_free_bytes = memory->free_bytes;
    shortage.margin_bytes = heaps_->services().margin_bytes;
    // Asking is slow, and under a limit the answer does not matter.
    if (shortage.MissingUnderLimit() == 0 || shortage.MissingOnDevice() > 0)
      shortage.processes = driver_.ListProcesses(shortage.device);
  }
  return absl::ResourceExhaustedError(Explain(shortage));
}

std::string Allocator::NameOfLimit(const Shortage& shortage) {
  const bool is_host = shortage.device == kHostDevice;
  const Limit option = is_host ? options().host_limit : options().limit;
  const ScopedLock lock(mutex_);
  const auto named = limit_names_.find(shortage.device);
  if (named != limit_names_.end() &&
      named->second.first == shortage.limit_bytes)
    return named->second.second;
  if (option.Resolve(shortage.total_bytes) != shortage.limit_bytes)
    return "blockyard_set_limit";
  return is_host ? "the `host_limit` option" : "the `limit` option";
}

absl::Status Allocator::Claim(Range range, StreamRef stream, PoolId pool) {
  BLOCKYARD_RETURN_IF_ERROR(CheckDevice(stream.device));
  if (range.bytes - 1 >= kMaxRequestBytes) {
    return absl::InvalidArgumentError(
        SafeFormat("cannot claim %d bytes", range.bytes));
  }
  BLOCKYARD_ASSIGN_OR_RETURN(Heap * heap, heaps_->Get(stream.device));
  BLOCKYARD_ASSIGN_OR_RETURN(const BlockInfo block,
                             heap->Claim(range, stream, pool));
  NotifyAllocated(BlockEvent(Event::Kind::kAllocate, block));
  return absl::OkStatus();
}

// Using and freeing blocks.

absl::Status Allocator::Free(Address address) {
  return TryFree(address) ? absl::OkStatus()
                          : FreeSlowly(address, std::nullopt);
}

absl::Status Allocator::FreeOnStream(Address address, void* stream) {
  return FreeSlowly(address, stream);
}

absl::Status Allocator::FreeSlowly(Address address,
                                   std::optional<void*> stream) {
  // A child's destructors free what it inherited, which is the parent's.
  if (address == 0 || heaps_->in_forked_child()) return absl::OkStatus();
  Heap::BegunFree free;
  Block* block = heaps_->services().addresses.Find(address);
  std::optional<StreamRef> located;
  if (block != nullptr && stream.has_value())
    located = StreamFor(block->heap->device(), *stream, std::nullopt);
  const absl::Status begun =
      block == nullptr ? NotLiveError(address)
                       : block->heap->BeginFree(block, address, located, free);
  if (absl::IsNotFound(begun)) return ExplainBadFree(*heaps_, address);
  BLOCKYARD_RETURN_IF_ERROR(begun);

  const Observers& observers = heaps_->services().observers;
  if (stream.has_value() && *stream != free.event.stream) {
    Event record = free.event;
    record.kind = Event::Kind::kRecord;
    record.stream = *stream;
    observers.Notify(record);
  }
  observers.Notify(free.event);
  block->heap->EndFree(free);
  return absl::OkStatus();
}

absl::Status Allocator::RecordStream(Address address, void* stream,
                                     std::optional<int> device) {
  if (address == 0) return absl::OkStatus();
  BLOCKYARD_RETURN_IF_ERROR(device.has_value() ? CheckDevice(*device)
                                               : CheckProcess());
  const auto stream_for = [&](const Block* block) {
    return StreamFor(block->heap->device(), stream, device);
  };
  const bool is_observed = !IsPlain();
  Event event = {.kind = Event::Kind::kRecord};
  Block* likely = heaps_->services().addresses.Find(address);
  if (likely != nullptr &&
      likely->heap->TryRecord(likely, {address, 1}, stream_for(likely),
                              is_observed ? &event : nullptr)) {
    event.stream = stream;
    if (is_observed) heaps_->services().observers.Notify(event);
    return absl::OkStatus();
  }
  BLOCKYARD_ASSIGN_OR_RETURN(FoundBlock found, LocateBlock(*heaps_, address));
  BLOCKYARD_RETURN_IF_ERROR(found.block->heap->RecordStream(
      found.block, address, stream_for(found.block)));
  found.info.stream = stream;
  heaps_->services().observers.Notify(
      BlockEvent(Event::Kind::kRecord, found.info));
  return absl::OkStatus();
}

std::optional<QuickUse> Allocator::TryUse(Range range, StreamRef stream) {
  if (!IsPlain()) return std::nullopt;
  const AddressMap& addresses = heaps_->services().addresses;
  for (Block* block :
       {addresses.Find(range.begin), addresses.Hint(range.begin)}) {
    if (block == nullptr) continue;
    if (const auto located = block->heap->TryRecord(block, range, stream)) {
      return QuickUse{.device = block->heap->device(), .stream = *located};
    }
  }
  return std::nullopt;
}

StreamRef Allocator::StreamFor(int block_device, void* stream,
                               std::optional<int> device) const {
  if (device.has_value()) return {*device, stream};
  return {block_device == kHostDevice ? AmbientDevice() : block_device, stream};
}

// Finding blocks.

bool Allocator::Holds(Range range) const {
  if (heaps_->in_forked_child() ||
      !heaps_->services().addresses.IncludesAny(range))
    return false;
  bool found = false;
  heaps_->ForEach([&](Heap& heap) { found = found || heap.Maps(range); });
  return found;
}

std::optional<BlockInfo> Allocator::FindBlock(Address address) const {
  if (heaps_->in_forked_child()) return std::nullopt;
  const std::optional<FoundBlock> found =
      SearchForBlock(heaps_->services().addresses, address);
  if (!found.has_value()) return std::nullopt;
  return found->info;
}

absl::StatusOr<Range> Allocator::BaseAllocation(Address address) const {
  BLOCKYARD_ASSIGN_OR_RETURN(const FoundBlock found,
                             LocateBlock(*heaps_, address));
  return found.block->heap->BaseOf(found.block, address);
}

absl::StatusOr<size_t> Allocator::UsableBytes(Address address) const {
  BLOCKYARD_ASSIGN_OR_RETURN(const FoundBlock found,
                             LocateBlock(*heaps_, address));
  const BlockInfo& block = found.info;
  // A checker is told that all beyond the requested bytes is out of bounds.
  const size_t bytes =
      has_red_zones_ ? block.requested_bytes : block.range.bytes;
  return Excess(block.range.begin + bytes, address);
}

absl::StatusOr<std::vector<MappedPage>> Allocator::PagesOf(
    Address address) const {
  BLOCKYARD_ASSIGN_OR_RETURN(const FoundBlock found,
                             LocateBlock(*heaps_, address));
  return found.block->heap->PagesOf(found.block, address);
}

absl::StatusOr<std::vector<Range>> Allocator::PartsOf(Address address) const {
  BLOCKYARD_ASSIGN_OR_RETURN(const FoundBlock found,
                             LocateBlock(*heaps_, address));
  return found.block->heap->PartsOf(found.block, address);
}

// Whole devices.

absl::Status Allocator::SetLimit(int device, size_t bytes) {
  return heaps_->SetLimit(device, bytes);
}

absl::Status Allocator::NameLimit(int device, size_t bytes,
                                  std::string_view name) {
  BLOCKYARD_RETURN_IF_ERROR(heaps_->CheckDeviceOrHost(device));
  const ScopedLock lock(mutex_);
  limit_names_[device] = {bytes, std::string(name)};
  return absl::OkStatus();
}

absl::Status Allocator::EmptyCache(int device) {
  BLOCKYARD_RETURN_IF_ERROR(heaps_->CheckDeviceOrHost(device));
  if (device == kHostDevice) {
    absl::Status status;
    heaps_->ForEach([&status](Heap& heap) {
      if (heap.device() != kHostDevice) status.Update(heap.DropIdleBackups());
    });
    BLOCKYARD_RETURN_IF_ERROR(status);
  }
  Heap* heap = heaps_->Existing(device);
  if (heap == nullptr) return absl::OkStatus();
  heaps_->services().observers.Notify(
      {.kind = Event::Kind::kEmptyCache, .device = device});
  return heap->EmptyCache();
}

absl::Status Allocator::TrimCache(int device, size_t keep_bytes) {
  if (keep_bytes == 0) return EmptyCache(device);
  BLOCKYARD_RETURN_IF_ERROR(heaps_->CheckDeviceOrHost(device));
  Heap* heap = heaps_->Existing(device);
  return heap == nullptr ? absl::OkStatus() : heap->TrimCache(keep_bytes);
}

absl::StatusOr<Counters> Allocator::Stats(int device) const {
  BLOCKYARD_RETURN_IF_ERROR(heaps_->CheckDeviceOrHost(device));
  if (Heap* heap = heaps_->Existing(device)) return heap->Stats();
  return heaps_->StatsOfUnused(device);
}

absl::Status Allocator::ResetPeaks(int device) {
  BLOCKYARD_RETURN_IF_ERROR(heaps_->CheckDeviceOrHost(device));
  if (Heap* heap = heaps_->Existing(device)) heap->ResetPeaks();
  return absl::OkStatus();
}

absl::Status Allocator::ResetTotals(int device) {
  BLOCKYARD_RETURN_IF_ERROR(heaps_->CheckDeviceOrHost(device));
  if (Heap* heap = heaps_->Existing(device)) heap->ResetTotals();
  return absl::OkStatus();
}

absl::StatusOr<DeviceSnapshot> Allocator::TakeSnapshot(int device) const {
  BLOCKYARD_RETURN_IF_ERROR(heaps_->CheckDeviceOrHost(device));
  if (Heap* heap = heaps_->Existing(device)) return heap->TakeSnapshot();
  return DeviceSnapshot{.device = device};
}

absl::StatusOr<Snapshot> Allocator::TakeSnapshot() const {
  BLOCKYARD_RETURN_IF_ERROR(CheckProcess());
  Snapshot snapshot = {.driver = std::string(driver_.name())};
  heaps_->ForEach([&snapshot](Heap& heap) {
    snapshot.devices.push_back(heap.TakeSnapshot());
  });
  return snapshot;
}

absl::Status Allocator::CheckInvariants() const {
  absl::Status status = CheckProcess();
  if (status.ok())
    heaps_->ForEach(
        [&status](Heap& heap) { status.Update(heap.CheckInvariants()); });
  return status;
}

absl::Status Allocator::SetPageAccess(int device, int accessor, bool allowed) {
  BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
  BLOCKYARD_RETURN_IF_ERROR(CheckDevice(accessor, "accessor"));
  if (accessor == device)
    return absl::InvalidArgumentError("a device is not its own peer");
  BLOCKYARD_ASSIGN_OR_RETURN(Heap * heap, heaps_->Get(device));
  return heap->SetPageAccess(accessor, allowed);
}

// Streams.

absl::StatusOr<StreamRef> Allocator::CreateStream(int device,
                                                  StreamOptions options,
                                                  bool announced) {
  return StreamRegistry(*heaps_).Create(device, options, announced);
}

absl::Status Allocator::DestroyStream(void* stream) {
  return StreamRegistry(*heaps_).Destroy(stream);
}

absl::Status Allocator::DeclareStream(StreamRef stream, bool announced) {
  return StreamRegistry(*heaps_).Declare(stream, announced);
}

absl::Status Allocator::RetireStream(void* stream) {
  return StreamRegistry(*heaps_).Retire(stream);
}

absl::Status Allocator::DestroyForeignStream(void* stream) {
  return StreamRegistry(*heaps_).DestroyForeign(stream);
}

absl::Status Allocator::SynchronizeStream(StreamRef stream) {
  return StreamRegistry(*heaps_).Synchronize(stream);
}

absl::StatusOr<StreamRef> Allocator::LocateStream(void* stream,
                                                  int device) const {
  return StreamRegistry(*heaps_).Locate(stream, device);
}

absl::Status Allocator::BeginCapture(int device) {
  return StreamRegistry(*heaps_).BeginCapture(device);
}

absl::Status Allocator::EndCapture(int device) {
  return StreamRegistry(*heaps_).EndCapture(device);
}

// Pools and hooks.

absl::StatusOr<PoolId> Allocator::CreatePool(int device, PoolOptions options) {
  BLOCKYARD_ASSIGN_OR_RETURN(Heap * heap, heaps_->Get(device));
  if (options.allocate && options.deallocate) {
    options.allocate = [this, device, given = options](size_t bytes,
                                                       StreamRef stream) {
      return AllocateOutside(*this, device, given, bytes, stream);
    };
  }
  return heap->CreatePool(options);
}

absl::Status Allocator::ReleasePool(int device, PoolId pool) {
  BLOCKYARD_ASSIGN_OR_RETURN(Heap * heap, heaps_->Get(device));
  return heap->ReleasePool(pool);
}

absl::Status Allocator::EmptyPool(int device, PoolId pool) {
  BLOCKYARD_RETURN_IF_ERROR(heaps_->CheckDeviceOrHost(device));
  Heap* heap = heaps_->Existing(device);
  return heap != nullptr ? heap->EmptyCache(pool)
                         : CheckIsBuiltIn(device, pool);
}

absl::StatusOr<PoolCounters> Allocator::PoolStats(int device, PoolId pool,
                                                  bool count_blocks) const {
  BLOCKYARD_RETURN_IF_ERROR(heaps_->CheckDeviceOrHost(device));
  if (Heap* heap = heaps_->Existing(device))
    return heap->PoolStats(pool, count_blocks);
  BLOCKYARD_RETURN_IF_ERROR(CheckIsBuiltIn(device, pool));
  return PoolCounters();
}

absl::Status Allocator::PausePool(int device, PoolId pool, bool discard) {
  BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
  BLOCKYARD_ASSIGN_OR_RETURN(Heap * heap, heaps_->Get(device));
  return InPool("pause", device, pool, heap->PausePool(pool, discard));
}

absl::Status Allocator::ResumePool(int device, PoolId pool) {
  BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
  Heap* heap = heaps_->Existing(device);
  if (heap == nullptr) return CheckIsBuiltIn(device, pool);
  for (int attempt = 0;; ++attempt) {
    size_t bytes = 0;
    absl::Status status = heap->ResumePool(pool, bytes);
    if (absl::IsResourceExhausted(status)) {
      if (MayTryAgain(device, bytes, attempt)) continue;
      status = OutOfMemoryError(
          heap->NoteFailure(bytes, kAlignment, std::nullopt), status);
    }
    return InPool("resume", device, pool, status);
  }
}

absl::Status Allocator::CheckMayPause(int device, PoolId pool) {
  BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
  BLOCKYARD_ASSIGN_OR_RETURN(Heap * heap, heaps_->Get(device));
  return InPool("pause", device, pool, heap->CheckMayPause(pool));
}

absl::StatusOr<std::optional<bool>> Allocator::IsPaused(int device,
                                                        PoolId pool) const {
  BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
  if (Heap* heap = heaps_->Existing(device)) return heap->IsPaused(pool);
  BLOCKYARD_RETURN_IF_ERROR(CheckIsBuiltIn(device, pool));
  return std::optional(false);
}

absl::Status Allocator::SetPausable(int device, PoolId pool, bool pausable) {
  BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
  BLOCKYARD_ASSIGN_OR_RETURN(Heap * heap, heaps_->Get(device));
  return heap->SetPausable(pool, pausable);
}

absl::StatusOr<std::vector<Range>> Allocator::BackupOf(Range range) const {
  BLOCKYARD_ASSIGN_OR_RETURN(const FoundBlock found,
                             LocateBlock(*heaps_, range.begin));
  return found.block->heap->BackupOf(found.block, range);
}

void Allocator::SetMargin(size_t bytes) {
  heaps_->services().margin_bytes = bytes;
}

absl::Status Allocator::Unspill(int device) {
  BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
  Heap* heap = heaps_->Existing(device);
  return heap == nullptr ? absl::OkStatus() : heap->Unspill();
}

absl::Status Allocator::AddOutOfMemoryHook(OutOfMemoryHook hook) {
  BLOCKYARD_RETURN_IF_ERROR(CheckProcess());
  const ScopedLock lock(mutex_);
  if (std::ranges::count(hooks_, hook) == 0) hooks_.push_back(hook);
  return absl::OkStatus();
}

absl::Status Allocator::RemoveOutOfMemoryHook(OutOfMemoryHook hook) {
  BLOCKYARD_RETURN_IF_ERROR(CheckProcess());
  const ScopedLock lock(mutex_);
  if (std::erase(hooks_, hook) > 0) return absl::OkStatus();
  return absl::InvalidArgumentError("that callback has not been added");
}

void Allocator::SetOutOfMemoryCallback(OutOfMemoryCallback callback) {
  if (heaps_->in_forked_child()) return;
  const ScopedLock lock(mutex_);
  on_out_of_memory_.swap(callback);
}

void Allocator::SetScopeSource(ScopeSource source) {
  if (heaps_->in_forked_child()) return;
  const ScopedLock lock(mutex_);
  scope_source_.swap(source);
}

absl::Status Allocator::AddObserver(Observer observer) {
  BLOCKYARD_RETURN_IF_ERROR(CheckProcess());
  return heaps_->services().observers.Add(observer);
}

absl::Status Allocator::RemoveObserver(Observer observer) {
  BLOCKYARD_RETURN_IF_ERROR(CheckProcess());
  return heaps_->services().observers.Remove(observer);
}

}  // namespace blockyard::internal
