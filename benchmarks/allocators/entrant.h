#ifndef BLOCKYARD_BENCHMARKS_ALLOCATORS_ENTRANT_H_
#define BLOCKYARD_BENCHMARKS_ALLOCATORS_ENTRANT_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "benchmarks/allocators/contender.h"
#include "benchmarks/allocators/device.h"
#include "trace/pytorch_model/model.h"

namespace blockyard::benchmarks {

// One allocator with one setting: a line of the table.
struct Entrant {
  std::string name;
  std::string note;     // How it is set up and measured.
  std::string options;  // Of its Device.
  bool is_blockyard = false;
  bool sampled = false;   // Too slow for a whole trace.
  bool is_floor = false;  // It holds no memory, so only its times count.
  // A process has only one, which is emptied between trials and not made anew.
  bool is_process_wide = false;
  // Set if it is what trace/pytorch_model imitates.
  std::optional<internal::pytorch_model::Mode> model;
  // Runs before the entrant's process starts. An error says why it is absent.
  std::function<absl::Status()> prepare = absl::OkStatus;
  std::function<absl::StatusOr<std::unique_ptr<Contender>>(Device&,
                                                           size_t limit)>
      create;
};

Entrant BlockyardEntrant(std::string name, std::string options);
// cudaMalloc, cudaMallocAsync and CUB.
std::vector<Entrant> CudaEntrants();
// RMM's pool.
std::vector<Entrant> RmmEntrants();
inline constexpr char kRmmName[] = "rmm-pool";
// All that is called through PyTorch's interface: blockyard's shim, PyTorch's
// two allocators and the floors. `folder` holds torch_peer.cc.
std::vector<Entrant> TorchEntrants(const std::string& folder);
inline constexpr char kBaselineName[] = "pytorch-default";

// A fresh allocator of an entrant's kind. The device outlives it.
struct Trial {
  static absl::StatusOr<Trial> Start(const Entrant& entrant,
                                     size_t limit = kNoLimit);
  // The allocator's failure, if it had one.
  absl::Status Check() const;
  // A stream as the allocator's users would make it.
  absl::StatusOr<void*> NewStream() const;

  std::unique_ptr<Device> device;
  std::unique_ptr<Contender> allocator;
};

}  // namespace blockyard::benchmarks

#endif  // BLOCKYARD_BENCHMARKS_ALLOCATORS_ENTRANT_H_
