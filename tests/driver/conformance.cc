#include "tests/driver/conformance.h"

#include <utility>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "base/status_macros.h"
#include "tests/support/status_matchers.h"

namespace blockyard::internal {

void ConformanceTest::SetUp() {
  DriverTest::SetUp();
  if (!is_open()) return;
  ASSERT_OK_AND_ASSIGN(info_, driver().Describe(0));
  a_ = NewStream();
  b_ = NewStream();
  block_ = NewSegment(kMiB);
  ASSERT_FALSE(HasFailure());
}

void ConformanceTest::TearDown() {
  if (!is_open()) return;
  driver().ExchangeCaptureMode(CaptureMode::kGlobal);
  for (const StreamRef stream : held_) EXPECT_OK(kernels().Resume(stream));
  for (const StreamRef stream : streams_) {
    const absl::StatusOr<CaptureState> state = driver().QueryCapture(stream);
    if (state.ok() && state->kind == CaptureState::Kind::kCapturing) {
      EndCapture(stream).IgnoreError();
    }
  }
  for (int device = 0; device < driver().device_count(); ++device) {
    EXPECT_OK(driver().SynchronizeDevice(device));
  }
  for (; !cleanups_.empty(); cleanups_.pop_back()) {
    EXPECT_OK(cleanups_.back()());
  }
}

StreamRef ConformanceTest::NewStream(StreamOptions options, int device) {
  const absl::StatusOr<StreamRef> stream =
      driver().CreateStream(device, options);
  EXPECT_OK(stream);
  if (!stream.ok()) return {};
  streams_.push_back(*stream);
  Defer([this, stream] { return driver().DestroyStream(*stream); });
  return *stream;
}

EventHandle ConformanceTest::NewEvent(int device) {
  const absl::StatusOr<EventHandle> event = driver().CreateEvent(device);
  EXPECT_OK(event);
  if (!event.ok()) return {};
  Defer([=, this] { return driver().DestroyEvent(device, *event); });
  return *event;
}

Range ConformanceTest::NewSegment(size_t bytes, int device) {
  const absl::StatusOr<Address> address =
      driver().AllocateSegment(device, bytes);
  EXPECT_OK(address);
  if (!address.ok()) return {};
  Defer([=, this] { return driver().FreeSegment(device, *address); });
  return {*address, bytes};
}

Range ConformanceTest::NewPinned(size_t bytes) {
  const absl::StatusOr<Address> address = driver().AllocatePinned(0, bytes);
  EXPECT_OK(address);
  if (!address.ok()) return {};
  Defer([this, address] { return driver().FreePinned(0, *address); });
  return {*address, bytes};
}

EventHandle ConformanceTest::Record(StreamRef stream) {
  const EventHandle event = NewEvent(stream.device);
  EXPECT_OK(driver().RecordEvent(event, stream));
  return event;
}

absl::StatusOr<GraphHandle> ConformanceTest::EndCapture(StreamRef stream) {
  BLOCKYARD_ASSIGN_OR_RETURN(const GraphHandle graph,
                             kernels().EndCapture(stream));
  Defer([this, graph] { return kernels().DestroyGraph(graph); });
  return graph;
}

absl::Status ConformanceTest::Hold(StreamRef stream) {
  held_.push_back(stream);
  return kernels().Hold(stream);
}

void ConformanceTest::Defer(std::function<absl::Status()> cleanup) {
  cleanups_.push_back(std::move(cleanup));
}

bool ConformanceTest::StaysPending(EventHandle event) {
  if (simulated() == nullptr) {
    absl::SleepFor(absl::Milliseconds(10));
  } else {
    simulated()->AdvanceAll();
  }
  const absl::StatusOr<bool> done = driver().IsEventDone(0, event);
  EXPECT_OK(done);
  return done.ok() && !*done;
}

absl::StatusOr<uint64_t> ConformanceTest::WrongWords(Range range,
                                                     uint32_t word) {
  for (int device = 0; device < driver().device_count(); ++device) {
    BLOCKYARD_RETURN_IF_ERROR(driver().SynchronizeDevice(device));
  }
  BLOCKYARD_RETURN_IF_ERROR(kernels().Verify(a_, range, word));
  return kernels().TakeWrongWords(0);
}

void ConformanceTest::ForgiveViolations() {
  if (simulated() != nullptr) simulated()->TakeViolations();
}

}  // namespace blockyard::internal
