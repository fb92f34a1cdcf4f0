// The allocator's calls that make, find and free blocks.

#include <algorithm>
#include <cstddef>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/address_map.h"
#include "allocator/allocator.h"
#include "allocator/block.h"
#include "allocator/heap.h"
#include "allocator/hit_path.h"
#include "allocator/types.h"
#include "base/format.h"
#include "base/ids.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "driver/types.h"

namespace blockyard::internal {
namespace {

constexpr int kMaxAttempts = 64;

}  // namespace

absl::StatusOr<Address> Allocator::Allocate(size_t bytes, StreamRef stream,
                                            PoolId pool) {
  if (const Address address = TryAllocate(bytes, stream, pool)) return address;
  if (stream.device != kHostDevice) {
    const Address address =
        TryAllocateObserved(stream.device, bytes, stream.handle, pool);
    if (address != 0) return address;
  }
  BLOCKYARD_RETURN_IF_ERROR(CheckDevice(stream.device));
  return AllocateSlowly(stream.device, bytes, stream, pool);
}

absl::StatusOr<Address> Allocator::AllocatePinned(size_t bytes) {
  Heap* heap = ExistingHeap(kHostDevice);
  if (heap != nullptr && IsPlain() && bytes - 1 < kMaxRequestBytes) {
    const Address address = heap->TryAllocate(bytes, nullptr, kDefaultPool);
    if (address != 0) return address;
  }
  const Address address =
      TryAllocateObserved(kHostDevice, bytes, nullptr, kDefaultPool);
  if (address != 0) return address;
  BLOCKYARD_RETURN_IF_ERROR(CheckProcess());
  return AllocateSlowly(kHostDevice, bytes, {.device = AmbientDevice()},
                        kDefaultPool);
}

[[gnu::flatten]] Address Allocator::TryAllocateObserved(int device,
                                                        size_t bytes,
                                                        void* stream,
                                                        PoolId pool) {
  Heap* heap = ExistingHeap(device);
  if (heap == nullptr || fork_.in_child() || services_->observers.empty() ||
      bytes - 1 >= kMaxRequestBytes) {
    return 0;
  }
  Event event = {.kind = Event::Kind::kAllocate};
  const Address address = heap->TryAllocate(bytes, stream, pool, &event);
  if (address != 0) services_->observers.Notify(event);
  return address;
}

[[gnu::flatten]] bool Allocator::TryFreeObserved(Address address) {
  Block* block =
      fork_.in_child() ? nullptr : services_->addresses.Find(address);
  Event event = {.kind = Event::Kind::kFree};
  if (block == nullptr || !block->heap->TryDescribe(block, address, event)) {
    return false;
  }
  services_->observers.Notify(event);
  return block->heap->TryFree(block, address);
}

absl::StatusOr<Address> Allocator::AllocateSlowly(int device, size_t bytes,
                                                  StreamRef stream,
                                                  PoolId pool) {
  if (bytes == 0) return 0;
  BLOCKYARD_ASSIGN_OR_RETURN(Heap * heap, HeapFor(device));
  for (int attempt = 0;; ++attempt) {
    const absl::StatusOr<BlockInfo> block =
        bytes <= kMaxRequestBytes ? heap->Allocate(bytes, stream, pool)
                                  : absl::ResourceExhaustedError("");
    if (block.ok()) {
      NotifyBlock(Event::Kind::kAllocate, *block);
      return block->range.begin;
    }
    if (!absl::IsResourceExhausted(block.status())) return block.status();

    std::unique_lock lock(mutex_);
    const OutOfMemoryCallback callback = on_out_of_memory_;
    lock.unlock();
    if (attempt < kMaxAttempts && callback &&
        callback(device, bytes, attempt)) {
      continue;
    }
    absl::Status error = heap->ReportOutOfMemory(bytes, block.status());
    NotifyBlock(Event::Kind::kOutOfMemory, {.requested_bytes = bytes,
                                            .device = device,
                                            .stream = stream.handle,
                                            .pool = pool});
    return error;
  }
}

absl::Status Allocator::Claim(Range range, StreamRef stream, PoolId pool) {
  BLOCKYARD_RETURN_IF_ERROR(CheckDevice(stream.device));
  if (range.bytes - 1 >= kMaxRequestBytes) {
    return absl::InvalidArgumentError(
        SafeFormat("cannot claim %d bytes", range.bytes));
  }
  BLOCKYARD_ASSIGN_OR_RETURN(Heap * heap, HeapFor(stream.device));
  BLOCKYARD_ASSIGN_OR_RETURN(const BlockInfo block,
                             heap->Claim(range, stream, pool));
  NotifyBlock(Event::Kind::kAllocate, block);
  return absl::OkStatus();
}

absl::Status Allocator::Free(Address address) {
  if (TryFree(address) || TryFreeObserved(address)) return absl::OkStatus();
  return FreeSlowly(address, std::nullopt);
}

absl::Status Allocator::FreeOnStream(Address address, void* stream) {
  return FreeSlowly(address, stream);
}

absl::Status Allocator::FreeSlowly(Address address,
                                   std::optional<void*> stream) {
  // A child's destructors free what it inherited, which is the parent's.
  if (address == 0 || fork_.in_child()) return absl::OkStatus();
  BLOCKYARD_ASSIGN_OR_RETURN(const Found found, Locate(address));
  const Range range = found.info.range;
  if (range.begin != address) {
    return absl::NotFoundError(SafeFormat(
        "cannot free %#x: it points %d bytes into the live block at %#x",
        address, address - range.begin, range.begin));
  }
  // A bad stream must fail before observers hear of the free.
  if (stream.has_value() && *stream != found.info.stream && !IsPlain()) {
    BLOCKYARD_RETURN_IF_ERROR(RecordStream(address, *stream));
  }
  NotifyBlock(Event::Kind::kFree, found.info);
  Heap& heap = *found.block->heap;
  if (!stream.has_value()) {
    return heap.TryFree(found.block, address) ? absl::OkStatus()
                                              : NotLiveError(address);
  }
  return heap.FreeOnStream(found.block, address,
                           StreamFor(heap.device(), *stream, std::nullopt));
}

absl::Status Allocator::RecordStream(Address address, void* stream,
                                     std::optional<int> device) {
  if (address == 0) return absl::OkStatus();
  BLOCKYARD_RETURN_IF_ERROR(device.has_value() ? CheckDevice(*device)
                                               : CheckProcess());
  const auto stream_for = [&](const Block* block) {
    return StreamFor(block->heap->device(), stream, device);
  };
  Block* likely = IsPlain() ? services_->addresses.Find(address) : nullptr;
  if (likely != nullptr &&
      likely->heap->TryRecord(likely, {address, 1}, stream_for(likely))) {
    return absl::OkStatus();
  }
  BLOCKYARD_ASSIGN_OR_RETURN(Found found, Locate(address));
  BLOCKYARD_RETURN_IF_ERROR(found.block->heap->RecordStream(
      found.block, address, stream_for(found.block)));
  found.info.stream = stream;
  NotifyBlock(Event::Kind::kRecord, found.info);
  return absl::OkStatus();
}

std::optional<QuickUse> Allocator::TryUse(Range range, StreamRef stream) {
  if (!IsPlain()) return std::nullopt;
  const AddressMap& addresses = services_->addresses;
  for (Block* block :
       {addresses.Find(range.begin), addresses.Hint(range.begin)}) {
    if (block == nullptr) continue;
    if (const auto located = block->heap->TryRecord(block, range, stream)) {
      return QuickUse{.device = block->heap->device(), .stream = *located};
    }
  }
  return std::nullopt;
}

bool Allocator::Holds(Address address) const {
  return !fork_.in_child() && services_->addresses.IsCovered(address) &&
         std::ranges::any_of(
             Heaps(), [address](Heap* heap) { return heap->Maps(address); });
}

std::optional<BlockInfo> Allocator::FindBlock(Address address) const {
  if (fork_.in_child()) return std::nullopt;
  const std::optional<Found> found = Search(address);
  if (!found.has_value()) return std::nullopt;
  return found->info;
}

absl::StatusOr<Range> Allocator::BaseAllocation(Address address) const {
  BLOCKYARD_ASSIGN_OR_RETURN(const Found found, Locate(address));
  return found.block->heap->BaseOf(found.block, address);
}

absl::StatusOr<std::vector<MappedPage>> Allocator::PagesOf(
    Address address) const {
  BLOCKYARD_ASSIGN_OR_RETURN(const Found found, Locate(address));
  return found.block->heap->PagesOf(found.block, address);
}

std::optional<Allocator::Found> Allocator::Search(Address address) const {
  const auto check = [address](Block* block) -> std::optional<Found> {
    const std::optional<BlockInfo> info = block->heap->Describe(block, address);
    if (!info.has_value()) return std::nullopt;
    return Found{.block = block, .info = *info};
  };
  AddressMap& addresses = services_->addresses;
  for (Block* block : {addresses.Find(address), addresses.Hint(address)}) {
    if (block == nullptr) continue;
    if (std::optional<Found> found = check(block)) return found;
  }
  for (Block* block : addresses.Candidates(address)) {
    if (std::optional<Found> found = check(block)) {
      addresses.SetHint(address, block);
      return found;
    }
  }
  return std::nullopt;
}

absl::StatusOr<Allocator::Found> Allocator::Locate(Address address) const {
  BLOCKYARD_RETURN_IF_ERROR(CheckProcess());
  if (std::optional<Found> found = Search(address)) return *found;
  if (services_->addresses.IsCovered(address)) return NotLiveError(address);
  return absl::NotFoundError(SafeFormat(
      "%#x is a foreign pointer: it is in no memory that blockyard holds",
      address));
}

StreamRef Allocator::StreamFor(int block_device, void* stream,
                               std::optional<int> device) const {
  if (device.has_value()) return {*device, stream};
  return {block_device == kHostDevice ? AmbientDevice() : block_device, stream};
}

void Allocator::NotifyBlock(Event::Kind kind, const BlockInfo& block) const {
  services_->observers.Notify(
      {.kind = kind,
       .device = block.device,
       .range = {.begin = block.range.begin, .bytes = block.requested_bytes},
       .stream = block.stream,
       .pool = block.pool,
       .id = block.id,
       .backing = block.backing});
}

}  // namespace blockyard::internal
