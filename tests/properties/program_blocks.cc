// The steps that make, use and free blocks and pools.

#include <algorithm>
#include <utility>

#include "base/status_macros.h"
#include "tests/properties/program.h"
#include "transfer/copy.h"

namespace blockyard::internal {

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

void Program::AllocateBlock() {
  if (model_.blocks.size() >= most_blocks_) FreeBlock();
  const bool in_capture = capture_ != nullptr && OneIn(2);
  // Mostly one device, so that its streams compete.
  const int device = OneIn(8) ? 1 : 0;
  ModelStream* stream = PickStream([&](const ModelStream& candidate) {
    return in_capture ? candidate.capturing : candidate.ref.device == device;
  });
  AllocateOn(*stream);
}

void Program::AllocateOn(ModelStream& stream) {
  const int device = stream.ref.device;
  ModelBlock wanted = {
      .range = {.bytes = ChooseSize()}, .device = device, .owner = &stream};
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
  Log("allocate %d bytes on %d/%p in pool %d", wanted.range.bytes, device,
      stream.ref.handle, pool);
  ModelBlock* block = Obtain(wanted, [&] {
    return allocator_->Allocate(wanted.range.bytes, stream.ref, pool);
  });
  if (block == nullptr) return;
  stream.seen = stream.seen || !stream.capturing;
  if (IsUsable(stream)) {
    Write(*block, stream);
  } else {
    Free(*block);
  }
}

// A copy from a device block fills it, or else a kernel does.
void Program::AllocatePinned() {
  const size_t bytes = 64 + Below(OneIn(2) ? 64 * kKiB : 8 * kMiB);
  ModelStream* stream = PickStream([&](const ModelStream& candidate) {
    return IsUsable(candidate) && !candidate.capturing;
  });
  Log("allocate %d pinned bytes", bytes);
  ModelBlock* block = Obtain({.range = {.bytes = bytes}, .device = kHostDevice},
                             [&] { return allocator_->AllocatePinned(bytes); });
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
    Check(oracle_.Admit(block.range));
    return &model_.blocks.emplace_back(std::move(block));
  }
  if (!absl::IsResourceExhausted(status)) {
    Check(status);
  } else if (capture_ == nullptr) {
    Check(oracle_.CheckRefusal(block.device, block.range.bytes));
    ++coverage_["refusals"];
  }
  return nullptr;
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
  // A captured pool hands its blocks out again while its graphs live.
  return near && (block.pool == nullptr || !block.pool->captured);
}

void Program::Read(const ModelBlock& block, const ModelStream& stream) {
  Log("read %#x on %d/%p", block.range.begin, stream.ref.device,
      stream.ref.handle);
  if (stream.capturing && block.graph == nullptr) {
    capture_->launch_after.push_back(block.written);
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
    capture_->recorded.push_back(block.range);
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
  if (stream == nullptr) return;

  Read(*block, *stream);
  // Only a record tells the allocator that a graph uses an older block.
  const bool joins_graph = stream->capturing && block->graph == nullptr;
  const bool covered =
      stream == block->owner || std::ranges::count(block->recorded, stream) > 0;
  if (covered && !joins_graph) return;
  if (orders_by_hand_ && !stream->capturing && stream->seen &&
      block->pool == nullptr && block->device == stream->ref.device &&
      !OneIn(4)) {
    block->ordered_by_hand.push_back(Mark(*stream));
    ++coverage_["uses ordered by hand"];
  } else {
    Record(*block, *stream);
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
  oracle_.Dismiss(block.range);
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
  if (block.pool != nullptr) block.pool->last_freed = block.range;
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
  if (std::ranges::any_of(model_.blocks, overlaps, &ModelBlock::range) ||
      std::ranges::any_of(model_.graphs, [&](const ModelGraph& graph) {
        return std::ranges::any_of(graph.recorded, overlaps);
      })) {
    return;
  }
  const size_t least = freed.bytes > kMiB ? kMiB + 1 : 1;
  const Range range = {freed.begin, least + Below(freed.bytes - least + 1)};
  ModelStream* stream = PickStream([&](const ModelStream& candidate) {
    return candidate.ref.device == pool->device;
  });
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

}  // namespace blockyard::internal
