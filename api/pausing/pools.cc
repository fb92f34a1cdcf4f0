#include <cstddef>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "api/blockyard.h"
#include "api/boundary.h"
#include "api/instance.h"
#include "api/pausing/pausing.h"
#include "base/range.h"
#include "base/status_macros.h"

// NOLINTNEXTLINE(google-build-using-namespace): C functions are global.
using namespace blockyard::internal;

int blockyard_internal_is_paused(int device, blockyard_pool pool,
                                 bool* paused) {
  return WithInstance(nullptr, [&](Instance& instance) -> absl::Status {
    BLOCKYARD_ASSIGN_OR_RETURN(const std::optional<bool> answer,
                               instance.allocator.IsPaused(device, pool));
    *paused = answer.value_or(false);
    return absl::OkStatus();
  });
}

int blockyard_internal_check_pause(int device, blockyard_pool pool) {
  return WithInstance(nullptr, [&](Instance& instance) {
    return instance.allocator.CheckMayPause(device, pool);
  });
}

int blockyard_internal_set_pausable(int device, blockyard_pool pool,
                                    bool pausable) {
  return WithInstance(nullptr, [&](Instance& instance) {
    return instance.allocator.SetPausable(device, pool, pausable);
  });
}

int blockyard_internal_visit_backup(const void* ptr, size_t bytes,
                                    void (*visit)(void* piece, size_t bytes)) {
  return WithInstance(nullptr, [&](Instance& instance) -> absl::Status {
    BLOCKYARD_ASSIGN_OR_RETURN(
        const std::vector<Range> pieces,
        instance.allocator.BackupOf({ToAddress(ptr), bytes}));
    for (const Range piece : pieces) visit(ToPointer(piece.begin), piece.bytes);
    return absl::OkStatus();
  });
}

int blockyard_internal_set_margin(size_t bytes) {
  return WithInstance(nullptr, [&](Instance& instance) {
    instance.allocator.SetMargin(bytes);
    return absl::OkStatus();
  });
}
