#include "api/instance.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "allocator/inspect/annotator.h"
#include "allocator/inspect/nvtx.h"
#include "allocator/options.h"
#include "api/boundary.h"
#include "base/ids.h"
#include "base/mutex.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "driver/open_driver.h"
#include "stats/dump.h"
#include "stats/snapshot.h"
#include "trace/recorder.h"
#include "trace/summary.h"

namespace blockyard::internal {
namespace {

// What the process-wide instance will be made from.
struct Plans {
  Mutex mutex;
  // On top of BLOCKYARD_CONF.
  std::vector<std::string> configured ABSL_GUARDED_BY(mutex);
};

Plans& ProcessPlans() {
  static auto* const plans = new Plans;
  return *plans;
}

absl::StatusOr<Options> PlannedOptions(const Plans& plans)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(plans.mutex) {
  const char* text = std::getenv("BLOCKYARD_CONF");
  absl::StatusOr<Options> options = ParseOptions(text == nullptr ? "" : text);
  if (!options.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("BLOCKYARD_CONF: ", options.status().message()));
  }
  for (const std::string& more : plans.configured) {
    BLOCKYARD_ASSIGN_OR_RETURN(*options, ParseOptions(more, *options));
  }
  return options;
}

// Completes the trace, and prints the summary and the live blocks. A forked
// child owns none of these.
void Conclude(Instance& instance) noexcept {
  Guard([&]() -> absl::Status {
    if (!instance.allocator.CheckProcess().ok()) return absl::OkStatus();
    if (instance.recorder != nullptr) instance.recorder->Finish();
    if (instance.summary != nullptr) {
      BLOCKYARD_ASSIGN_OR_RETURN(const std::string text,
                                 instance.summary->Finish());
      std::fputs(text.c_str(), stderr);
    }
    if (instance.allocator.options().report_live) {
      BLOCKYARD_ASSIGN_OR_RETURN(const Snapshot snapshot,
                                 instance.scopes.TakeSnapshot());
      std::fputs(DumpLiveBlocks(snapshot).c_str(), stderr);
    }
    return absl::OkStatus();
  });
}

}  // namespace

std::atomic<Instance*> process_instance = nullptr;

absl::StatusOr<std::unique_ptr<Instance>> CreateInstance(Options options) {
  if (options.nvtx) {
    if (options.backing == Backing::kPages) {
      return absl::InvalidArgumentError(
          "nvtx:true does not work with backing:pages, as compute-sanitizer "
          "refuses annotations on virtual memory; use backing:segments");
    }
    options.backing = Backing::kSegments;
  }
  BLOCKYARD_ASSIGN_OR_RETURN(std::unique_ptr<Driver> driver,
                             OpenDriver(options.driver));
  BLOCKYARD_RETURN_IF_ERROR(CheckDriverServes(*driver, options));
  auto instance = std::make_unique<Instance>(std::move(driver), options);
  if (options.nvtx) {
    BLOCKYARD_ASSIGN_OR_RETURN(auto checker, OpenNvtxChecker());
    BLOCKYARD_ASSIGN_OR_RETURN(
        instance->annotator,
        Annotator::Start(instance->allocator, std::move(checker)));
  }
  if (!options.record.empty()) {
    BLOCKYARD_ASSIGN_OR_RETURN(
        instance->recorder,
        Recorder::Start(options.record, instance->allocator, instance->scopes));
  }
  if (options.summary) {
    BLOCKYARD_ASSIGN_OR_RETURN(instance->summary,
                               Summary::Start(instance->allocator));
  }
  return instance;
}

absl::StatusOr<Instance*> ProcessInstance() {
  Plans& plans = ProcessPlans();
  const ScopedLock lock(plans.mutex);
  if (process_instance == nullptr) {
    BLOCKYARD_ASSIGN_OR_RETURN(const Options options, PlannedOptions(plans));
    BLOCKYARD_ASSIGN_OR_RETURN(auto instance, CreateInstance(options));
    process_instance = instance.release();
    std::atexit([] { Conclude(*process_instance); });
  }
  return process_instance.load();
}

absl::Status ConfigureProcess(std::string_view text) {
  if (Instance* made = process_instance) return made->allocator.Configure(text);
  Plans& plans = ProcessPlans();
  const ScopedLock lock(plans.mutex);
  if (Instance* made = process_instance) return made->allocator.Configure(text);
  BLOCKYARD_RETURN_IF_ERROR(ParseOptions(text).status());
  plans.configured.emplace_back(text);
  return absl::OkStatus();
}

absl::StatusOr<Options> ProcessOptions() {
  if (const Instance* made = process_instance) return made->allocator.options();
  Plans& plans = ProcessPlans();
  const ScopedLock lock(plans.mutex);
  return PlannedOptions(plans);
}

}  // namespace blockyard::internal

blockyard_allocator::blockyard_allocator(
    std::unique_ptr<blockyard::internal::Driver> opened,
    const blockyard::internal::Options& options)
    : driver(std::move(opened)),
      allocator(*driver, options),
      scopes(allocator) {}

blockyard_allocator::~blockyard_allocator() {
  blockyard::internal::Conclude(*this);
}
