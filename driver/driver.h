#ifndef BLOCKYARD_DRIVER_DRIVER_H_
#define BLOCKYARD_DRIVER_DRIVER_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/range.h"
#include "driver/types.h"

namespace blockyard::internal {

// What a device can do. Older drivers lack some of it.
struct DeviceInfo {
  std::string name;
  size_t total_bytes = 0;
  // Pages are multiples of this. 0 means no virtual memory.
  size_t page_granularity = 0;
  bool has_host_pages = false;
  bool has_stream_ids = false;
  bool has_graph_lifetimes = false;
  bool has_device_events = false;
};

struct MemoryInfo {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
};

enum class MemoryKind : uint8_t { kPageable, kPinned, kDevice, kManaged };

struct PointerInfo {
  MemoryKind kind = MemoryKind::kPageable;
  int device = -1;
  Address device_address = 0;  // 0 if no device can reach it.
  Address host_address = 0;    // 0 if the host cannot reach it.
};

enum class CopyKind : uint8_t {
  kHostToHost,
  kHostToDevice,
  kDeviceToHost,
  kDeviceToDevice,
  kInferred,
};

struct StreamOptions {
  // A blocking stream is ordered with the legacy default stream.
  bool blocking = false;
  int priority = 0;  // Lower runs first; clamped to the device's range.
};

struct CaptureState {
  enum class Kind : uint8_t {
    kNone,
    // Also after the capture was invalidated, until it is ended.
    kCapturing,
    // The legacy stream, unusable while a blocking stream captures.
    kBlocked,
  };

  bool has_failed() const { return kind == Kind::kCapturing && id == 0; }

  Kind kind = Kind::kNone;
  uint64_t id = 0;  // Unique in the process; 0 unless a valid capture is on.
};

// Hears of a page just before it is released, on the thread that releases it.
class PageWatcher {
 public:
  virtual ~PageWatcher() = default;
  virtual void BeforeRelease(int device, PageHandle page) noexcept = 0;
  // May wait for other processes.
  virtual bool IsOpenElsewhere(int device, PageHandle page) = 0;
};

// Where a stream stands in the graph that it is capturing.
struct CaptureFront {
  uint64_t id = 0;  // As in CaptureState.
  // The nodes that the stream's next work will depend on.
  std::vector<GraphNode> nodes;
};

// One GPU runtime. Thread-safe. Every call leaves the thread's current device
// and the runtime's last error as they were, unless that is its purpose, and
// activates no device but the one it names.
//
// Errors: ResourceExhausted for lack of memory, InvalidArgument for a bad
// argument, Unimplemented for an absent capability, and Internal for the rest.
class Driver {
 public:
  Driver() = default;
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  virtual ~Driver() = default;

  // "cuda", "hip" or "simulated".
  virtual std::string_view name() const = 0;

  // Devices. The first four calls activate none.
  virtual int device_count() const = 0;
  virtual absl::StatusOr<DeviceInfo> Describe(int device) = 0;
  // Whether anything in this process has started the device's context.
  virtual bool IsActive(int device) = 0;
  // The device that this thread has chosen, if any.
  virtual std::optional<int> CurrentDevice() = 0;
  virtual absl::Status SetCurrentDevice(int device) = 0;
  virtual absl::StatusOr<MemoryInfo> QueryMemory(int device) = 0;
  // The processes that hold memory on the device, this one included, as far as
  // the driver tells. It may take a second.
  virtual std::vector<ProcessMemory> ListProcesses(int /*device*/) {
    return {};
  }
  // Waits for all work queued so far, that of destroyed streams included.
  // Invalidates any capture under way on the device.
  virtual absl::Status SynchronizeDevice(int device) = 0;
  virtual absl::Status SetProfiling(int device, bool on) = 0;

  // Segments: plain allocations, aligned to at least 512 bytes.
  virtual absl::StatusOr<Address> AllocateSegment(int device, size_t bytes) = 0;
  // May or may not wait for queued work, so the caller must have.
  virtual absl::Status FreeSegment(int device, Address address) = 0;

  // Virtual memory. Sizes and addresses are multiples of page_granularity. A
  // page maps only whole, at any number of addresses. Pages are exportable and
  // RDMA-capable where the device allows.
  //
  // Whether they work, on a device that has a page_granularity: WSL2 and some
  // virtual GPUs advertise more than they do. May activate the device.
  virtual bool PagesWork(int /*device*/) { return true; }
  virtual absl::StatusOr<Address> ReserveAddresses(int device,
                                                   size_t bytes) = 0;
  virtual absl::Status FreeAddresses(int device, Range range) = 0;
  virtual absl::StatusOr<PageHandle> CreatePage(int device, size_t bytes) = 0;
  // A page in host memory, which maps as those of `device` do, but cannot be
  // exported. It fails rather than take more than the host can spare.
  virtual absl::StatusOr<PageHandle> CreateHostPage(int /*device*/,
                                                    size_t /*bytes*/) {
    return absl::UnimplementedError("the driver has no pages in host memory");
  }
  virtual absl::Status ReleasePage(int device, PageHandle page) = 0;
  virtual absl::Status MapPage(int device, Range range, PageHandle page) = 0;
  // `range` is one mapping. May or may not wait for queued work.
  virtual absl::Status UnmapPage(int device, Range range) = 0;
  // Grants or revokes `accessor`'s access to a run of whole mappings. A new
  // mapping is accessible to no device, its own included.
  virtual absl::Status SetAccess(int device, Range range, int accessor,
                                 bool allowed) = 0;
  // A file descriptor for `page` that the caller closes, and its inverse.
  virtual absl::StatusOr<int> ExportPage(int device, PageHandle page) = 0;
  virtual absl::StatusOr<PageHandle> ImportPage(int device, int fd) = 0;
  // An exported page lives on while any process has imported it, so its
  // exporter must hear of every release, whatever the reason. Null removes the
  // one watcher, and requires that no page is being released.
  void WatchPages(PageWatcher* watcher) { page_watcher_ = watcher; }
  // Whether another process is using an exported page. Hold no lock.
  bool IsPageOpenElsewhere(int device, PageHandle page) const {
    PageWatcher* watcher = page_watcher_;
    return watcher != nullptr && watcher->IsOpenElsewhere(device, page);
  }

  // Pinned host memory, portable and mapped. `device` lends its context.
  virtual absl::StatusOr<Address> AllocatePinned(int device, size_t bytes) = 0;
  virtual absl::Status FreePinned(int device, Address address) = 0;
  // Pinned memory for copies alone, by whichever way gives much of it soonest.
  virtual absl::StatusOr<Address> AllocateBackup(int device, size_t bytes) {
    return AllocatePinned(device, bytes);
  }
  virtual absl::Status FreeBackup(int device, Range backup) {
    return FreePinned(device, backup.begin);
  }
  // AlreadyExists if part of `range` is pinned already.
  virtual absl::Status RegisterHost(int device, Range range) = 0;
  // NotFound unless a registered range starts at `address`.
  virtual absl::Status UnregisterHost(int device, Address address) = 0;
  // Memory that the runtime does not know is kPageable. Activates no device.
  virtual absl::StatusOr<PointerInfo> DescribePointer(Address address) = 0;

  // Streams.
  virtual absl::StatusOr<StreamRef> CreateStream(int device,
                                                 StreamOptions options) = 0;
  virtual absl::Status DestroyStream(StreamRef stream) = 0;
  virtual absl::Status SynchronizeStream(StreamRef stream) = 0;
  // The device of a stream that is not one of the default streams. May fail
  // while the stream is in a capture that has been invalidated.
  virtual absl::StatusOr<int> DeviceOfStream(void* handle) = 0;
  // Unlike the handle, never reused. Invalidates a capture on `stream`.
  virtual absl::StatusOr<uint64_t> StreamId(StreamRef stream) = 0;

  // A thread may have a context other than the device's primary one current,
  // such as a green context, and its null stream is then a stream apart. The
  // legacy stream is always the primary context's. These two order the one with
  // the other, so that it can stand for both. In a primary context, or in none,
  // they do nothing and are cheap enough for the hit path.
  //
  // Call this after taking memory for `stream`, a default stream: the thread's
  // later work on that handle waits for all that is queued on `stream`.
  // FailedPrecondition in a context that the driver cannot serve.
  virtual absl::Status ForkNullStream(StreamRef /*stream*/) {
    return absl::OkStatus();
  }
  // Call this before freeing memory: later work on the legacy stream waits for
  // all that is queued on the thread's null stream.
  virtual absl::Status JoinNullStream() { return absl::OkStatus(); }

  // Events, without timing.
  virtual absl::StatusOr<EventHandle> CreateEvent(int device) = 0;
  virtual absl::Status DestroyEvent(int device, EventHandle event) = 0;
  virtual absl::Status RecordEvent(EventHandle event, StreamRef stream) = 0;
  // Records `event` behind all work queued so far on the device, that of
  // destroyed streams included, without blocking the host. Invalidates any
  // capture under way on the device.
  virtual absl::Status RecordDeviceEvent(EventHandle event, int device) = 0;
  // These two invalidate a global-mode capture, unless this thread is relaxed.
  virtual absl::StatusOr<bool> IsEventDone(int device, EventHandle event) = 0;
  virtual absl::Status SynchronizeEvent(int device, EventHandle event) = 0;
  // Later work on `stream` waits for `event`; the host does not.
  virtual absl::Status WaitForEvent(StreamRef stream, EventHandle event) = 0;

  // Graph capture. QueryCapture is safe on any live stream at any time.
  virtual absl::StatusOr<CaptureState> QueryCapture(StreamRef stream) = 0;
  // QueryCapture and StreamId in one, for the hit path: whether the stream is
  // outside a capture and has `id`, if one is given. False on any error.
  virtual bool ConfirmStream(const StreamRef& stream, const uint64_t* id) {
    const absl::StatusOr<CaptureState> state = QueryCapture(stream);
    if (!state.ok() || state->kind != CaptureState::Kind::kNone) return false;
    if (id == nullptr) return true;
    const absl::StatusOr<uint64_t> actual = StreamId(stream);
    return actual.ok() && *actual == *id;
  }
  // These two show the order within a capture that is under way, and leave it
  // valid. NodesBefore gives the nodes that `node` depends on directly.
  virtual absl::StatusOr<CaptureFront> QueryCaptureFront(StreamRef /*stream*/) {
    return absl::UnimplementedError("the driver does not show graphs");
  }
  virtual absl::StatusOr<std::vector<GraphNode>> NodesBefore(
      int /*device*/, GraphNode /*node*/) {
    return absl::UnimplementedError("the driver does not show graphs");
  }
  // Sets this thread's capture mode and returns the one before.
  virtual CaptureMode ExchangeCaptureMode(CaptureMode mode) = 0;
  // Calls `done`, on any thread, once the graph that `stream` is capturing and
  // all its instances are destroyed and their launches have ended.
  virtual absl::Status OnGraphDestroyed(StreamRef stream,
                                        std::function<void()> done) = 0;

  // Copies and fills, queued on `stream`. Copies between devices need no peer
  // access.
  virtual absl::Status Copy(Address to, Address from, size_t bytes,
                            CopyKind kind, StreamRef stream) = 0;
  virtual absl::Status CopyPeer(Address to, int to_device, Address from,
                                int from_device, size_t bytes,
                                StreamRef stream) = 0;
  virtual absl::Status Fill(Range range, uint8_t value, StreamRef stream) = 0;

  // Peer access to segments; that to pages goes through SetAccess.
  virtual absl::StatusOr<bool> CanAccessPeer(int device, int peer) = 0;
  // AlreadyExists if it is on already, FailedPrecondition if off already.
  virtual absl::Status SetPeerAccess(int device, int peer, bool enabled) = 0;

 protected:
  // ReleasePage calls this first, outside every lock.
  void TellPageWatcher(int device, PageHandle page) const {
    if (PageWatcher* watcher = page_watcher_)
      watcher->BeforeRelease(device, page);
  }

 private:
  std::atomic<PageWatcher*> page_watcher_ = nullptr;
};

// Lets this thread query events and allocate while any capture is under way.
class RelaxedCaptureScope {
 public:
  explicit RelaxedCaptureScope(Driver& driver)
      : driver_(driver),
        previous_(driver.ExchangeCaptureMode(CaptureMode::kRelaxed)) {}
  RelaxedCaptureScope(const RelaxedCaptureScope&) = delete;
  RelaxedCaptureScope& operator=(const RelaxedCaptureScope&) = delete;
  ~RelaxedCaptureScope() { driver_.ExchangeCaptureMode(previous_); }

 private:
  Driver& driver_;
  const CaptureMode previous_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_DRIVER_DRIVER_H_
