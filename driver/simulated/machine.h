#ifndef BLOCKYARD_DRIVER_SIMULATED_MACHINE_H_
#define BLOCKYARD_DRIVER_SIMULATED_MACHINE_H_

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "driver/simulated/access_history.h"
#include "driver/simulated/call_gate.h"
#include "driver/simulated/captures.h"
#include "driver/simulated/executor.h"
#include "driver/simulated/memory.h"
#include "driver/simulated/memory_map.h"
#include "driver/simulated/physical_memory.h"
#include "driver/simulated/scheduler.h"
#include "driver/simulated/simulated_types.h"
#include "driver/simulated/streams.h"
#include "driver/simulated/violations.h"
#include "driver/simulated/work.h"
#include "driver/types.h"

namespace blockyard::internal::simulated {

// All the state behind a SimulatedDriver and its kernels, under one lock.
struct Machine {
  // Holds the machine. After letting go, it runs the callbacks that fell due.
  class Lock {
   public:
    explicit Lock(Machine& machine) : machine_(machine) {
      machine_.Dawdle();
      machine_.mutex.lock();
    }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock();

   private:
    Machine& machine_;
  };

  struct Device {
    bool active = false;
    bool profiling = false;
    // Waits for the device's other timelines, on behalf of device events.
    std::optional<TimelineId> follower;
  };

  explicit Machine(const SimulatedOptions& machine_options);

  // These three take the lock, count the call, and run `body` unless it is to
  // fail. The last two activate the device.
  template <typename Body>
  auto Call(SimulatedCall call, Body body) -> decltype(body()) {
    const Lock lock(*this);
    BLOCKYARD_RETURN_IF_ERROR(gate.Admit(call));
    return body();
  }
  template <typename Body>
  auto Call(SimulatedCall call, int device, Body body) -> decltype(body()) {
    const Lock lock(*this);
    BLOCKYARD_RETURN_IF_ERROR(gate.Admit(call));
    BLOCKYARD_RETURN_IF_ERROR(Activate(device));
    return body();
  }
  template <typename Body>
  auto Call(SimulatedCall call, StreamRef stream, Body body)
      -> decltype(body(Stream{})) {
    const Lock lock(*this);
    BLOCKYARD_RETURN_IF_ERROR(gate.Admit(call));
    BLOCKYARD_ASSIGN_OR_RETURN(const Stream found, FindStream(stream));
    return body(found);
  }

  void Dawdle() const;

  // The rest need the lock. A wait may let go of it for a while.
  absl::Status CheckDevice(int device) const;
  absl::Status Activate(int device);
  absl::StatusOr<Stream> FindStream(StreamRef stream);
  absl::Status Submit(const Stream& stream, const Work& work);
  absl::Status Wait(const Marker& marker);
  absl::Status WaitForDevice(int device);
  // A marker behind all work queued on `device` so far.
  Marker EndOfDevice(int device);
  void AnnounceMapping(SimulatedCall call, Range range);

  const SimulatedOptions options;
  // Not Abseil's, which ThreadSanitizer cannot see into when it is prebuilt.
  std::mutex mutex;
  std::condition_variable_any resumed;
  std::vector<std::function<void()>> due_callbacks;
  std::function<void(SimulatedCall, Range)> mapping_hook;
  std::vector<Device> devices;
  std::map<uint64_t, int> current_devices;  // By thread.

  CallGate gate;
  Violations violations;
  Scheduler scheduler;
  PhysicalMemory physical;
  AccessHistory history{scheduler};
  MemoryMap map{scheduler, violations};
  Memory memory{options, physical, map, history, violations};
  Executor executor{scheduler, physical, map, history, memory, violations};
  Streams streams{options, scheduler, violations};
  Captures captures{due_callbacks};
};

}  // namespace blockyard::internal::simulated

#endif  // BLOCKYARD_DRIVER_SIMULATED_MACHINE_H_
