#include "benchmarks/measures/player.h"

#include <cstddef>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/status_macros.h"
#include "benchmarks/allocators/entrant.h"
#include "trace/trace.h"

namespace blockyard::benchmarks {

Player::Player(Trial trial, const internal::Trace& trace)
    : trial_(std::move(trial)), trace_(&trace), blocks_(trace.slot_count) {}

Player::~Player() { FreeLeftovers(); }

absl::StatusOr<Player> Player::Start(const Entrant& entrant,
                                     const internal::Trace& trace,
                                     size_t limit) {
  BLOCKYARD_ASSIGN_OR_RETURN(Trial trial, Trial::Start(entrant, limit));
  Player player(std::move(trial), trace);
  while (player.streams_.size() < trace.stream_count) {
    BLOCKYARD_ASSIGN_OR_RETURN(void* const stream, player.trial_.NewStream());
    player.streams_.push_back(stream);
  }
  BLOCKYARD_RETURN_IF_ERROR(player.Settle());
  return player;
}

size_t Player::FreeLeftovers() {
  size_t count = 0;
  for (Block& block : blocks_) {
    if (block.pointer == nullptr) continue;
    trial_.allocator->Free(std::exchange(block.pointer, nullptr), block.stream);
    ++count;
  }
  return count;
}

absl::Status Player::Settle() const {
  BLOCKYARD_RETURN_IF_ERROR(trial_.device->Synchronize());
  return trial_.Check();
}

}  // namespace blockyard::benchmarks
