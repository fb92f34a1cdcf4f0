#ifndef BLOCKYARD_API_INSTANCE_H_
#define BLOCKYARD_API_INSTANCE_H_

#include <atomic>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/allocator.h"
#include "allocator/inspect/scopes.h"
#include "allocator/options.h"
#include "api/blockyard.h"
#include "base/fork_detector.h"
#include "driver/driver.h"

namespace blockyard::internal {
class Annotator;
class Recorder;
class Summary;
}  // namespace blockyard::internal

// What the C API's handle points to.
struct blockyard_allocator {  // NOLINT(readability-identifier-naming)
  blockyard_allocator(std::unique_ptr<blockyard::internal::Driver> opened,
                      const blockyard::internal::Options& options);
  ~blockyard_allocator();

  const std::unique_ptr<blockyard::internal::Driver> driver;
  const blockyard::internal::ForkDetector fork;
  blockyard::internal::Allocator allocator;
  blockyard::internal::Scopes scopes;
  std::atomic<bool> warned_of_spill = false;
  // Null unless their options are set.
  std::unique_ptr<blockyard::internal::Recorder> recorder;
  std::unique_ptr<blockyard::internal::Summary> summary;
  std::unique_ptr<blockyard::internal::Annotator> annotator;
};

namespace blockyard::internal {

using Instance = blockyard_allocator;

absl::StatusOr<std::unique_ptr<Instance>> CreateInstance(Options options);

// Null until ProcessInstance has succeeded.
extern std::atomic<Instance*> process_instance;

// Makes the process-wide instance if need be. A failure is not remembered.
absl::StatusOr<Instance*> ProcessInstance();

// These two do not make the process-wide instance.
absl::Status ConfigureProcess(std::string_view text);
absl::StatusOr<Options> ProcessOptions();

}  // namespace blockyard::internal

#endif  // BLOCKYARD_API_INSTANCE_H_
