#ifndef BLOCKYARD_BENCHMARKS_MEASURES_PLAYER_H_
#define BLOCKYARD_BENCHMARKS_MEASURES_PLAYER_H_

#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "benchmarks/allocators/contender.h"
#include "benchmarks/allocators/entrant.h"
#include "trace/trace.h"

namespace blockyard::benchmarks {

// The one loop through which every allocator runs a trace.
class Player {
 public:
  // Starts a fresh allocator. `trace` must outlive the player.
  static absl::StatusOr<Player> Start(const Entrant& entrant,
                                      const internal::Trace& trace,
                                      size_t limit = kNoLimit);
  Player(Player&&) = default;
  ~Player();

  const Trial& trial() const { return trial_; }
  const std::vector<void*>& streams() const { return streams_; }

  // Plays `trace` from now on. It must differ from the first only in its sizes.
  void Switch(const internal::Trace& trace) { trace_ = &trace; }

  // Makes one pass, calling `before_row` with each row's index. False if it ran
  // out of memory. Rows must not ask for 0 bytes; kEmptyCache is passed over.
  template <typename Hook>
  bool Play(Hook before_row) {
    Contender& allocator = *trial_.allocator;
    const internal::Row* const rows = trace_->rows.data();
    const size_t count = trace_->rows.size();
    void* const* const streams = streams_.data();
    Block* const blocks = blocks_.data();
    for (size_t i = 0; i < count; ++i) {
      before_row(i);
      const internal::Row row = rows[i];
      Block& block = blocks[row.slot];
      void* const stream = streams[row.stream];
      if (row.action == internal::Action::kAlloc) {
        block = {allocator.Allocate(row.bytes, stream), stream};
        if (block.pointer == nullptr) return false;
      } else if (row.action == internal::Action::kFree) {
        allocator.Free(block.pointer, stream);
        block.pointer = nullptr;
      } else if (row.action == internal::Action::kRecord) {
        allocator.Record(block.pointer, stream);
      }
    }
    return true;
  }
  bool Play() {
    return Play([](size_t /*row*/) {});
  }

  // Frees the blocks left live, and returns how many there were.
  size_t FreeLeftovers();
  // Waits for the device, and reports any failure of the allocator.
  absl::Status Settle() const;

 private:
  struct Block {
    void* pointer = nullptr;
    void* stream = nullptr;
  };

  Player(Trial trial, const internal::Trace& trace);

  Trial trial_;
  const internal::Trace* trace_;
  std::vector<void*> streams_ = {nullptr};
  std::vector<Block> blocks_;  // By slot.
};

}  // namespace blockyard::benchmarks

#endif  // BLOCKYARD_BENCHMARKS_MEASURES_PLAYER_H_
