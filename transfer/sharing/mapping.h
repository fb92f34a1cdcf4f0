#ifndef BLOCKYARD_TRANSFER_SHARING_MAPPING_H_
#define BLOCKYARD_TRANSFER_SHARING_MAPPING_H_

#include <cstddef>
#include <memory>
#include <set>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/range.h"
#include "driver/driver.h"
#include "driver/types.h"

namespace blockyard::internal {

// Owns this process's handle of another's page.
class ImportedPage {
 public:
  ImportedPage(Driver& driver, int device, PageHandle handle)
      : driver_(driver), device_(device), handle_(handle) {}
  ImportedPage(const ImportedPage&) = delete;
  ImportedPage& operator=(const ImportedPage&) = delete;
  ~ImportedPage() { driver_.ReleasePage(device_, handle_).IgnoreError(); }

  PageHandle handle() const { return handle_; }

 private:
  Driver& driver_;
  const int device_;
  const PageHandle handle_;
};

// Imported pages, mapped side by side until it is destroyed. By then all work
// on them must have ended.
class Mapping {
 public:
  // Reserves `bytes` of addresses, for Append to fill.
  static absl::StatusOr<std::shared_ptr<Mapping>> Reserve(Driver& driver,
                                                          int device,
                                                          size_t bytes);
  // Takes over `addresses`.
  Mapping(Driver& driver, int device, Range addresses)
      : driver_(driver), device_(device), addresses_(addresses) {}
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  int device() const { return device_; }
  Address begin() const { return addresses_.begin; }

  // Maps the next page, which must fit.
  absl::Status Append(std::shared_ptr<ImportedPage> page, size_t bytes);
  // Opens it to `accessor`, unless it is already. Requires that it is full, and
  // that no other thread calls this.
  absl::Status Allow(int accessor);

 private:
  struct Part {
    Range range;
    std::shared_ptr<ImportedPage> page;
  };

  Address filled_end() const {
    return parts_.empty() ? begin() : parts_.back().range.end();
  }

  Driver& driver_;
  const int device_;
  const Range addresses_;
  std::vector<Part> parts_;
  std::set<int> accessors_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRANSFER_SHARING_MAPPING_H_
