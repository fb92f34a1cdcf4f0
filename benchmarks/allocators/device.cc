#include "benchmarks/allocators/device.h"

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "api/blockyard.h"
#include "base/status_macros.h"
#include "driver/driver.h"

namespace blockyard::benchmarks {

absl::Status ToStatus(int code) {
  return code == BLOCKYARD_OK ? absl::OkStatus()
                              : absl::InternalError(blockyard_last_error());
}

absl::StatusOr<std::unique_ptr<Device>> Device::Open(
    const std::string& options) {
  blockyard_allocator* instance = nullptr;
  BLOCKYARD_RETURN_IF_ERROR(
      ToStatus(blockyard_allocator_create(&instance, options.c_str())));
  auto device = std::make_unique<Device>(instance);
  BLOCKYARD_RETURN_IF_ERROR(device->Select());
  return device;
}

Device::~Device() {
  for (void* stream : streams_) {
    blockyard_allocator_stream_destroy(instance_, stream);
  }
  blockyard_allocator_destroy(instance_);
}

absl::StatusOr<void*> Device::NewStream() {
  void* stream = nullptr;
  BLOCKYARD_RETURN_IF_ERROR(ToStatus(blockyard_allocator_stream_create(
      instance_, &stream, 0, BLOCKYARD_STREAM_CAPTURES_ANNOUNCED, 0)));
  streams_.push_back(stream);
  return stream;
}

absl::StatusOr<void*> Device::NewForeignStream() {
  if (stranger_ == nullptr) {
    const char* name = nullptr;
    BLOCKYARD_RETURN_IF_ERROR(
        ToStatus(blockyard_driver_name(instance_, &name)));
    const std::string driver = name;
    if (driver == "simulated") {
      return absl::UnimplementedError("instances share no simulated streams");
    }
    BLOCKYARD_ASSIGN_OR_RETURN(stranger_, Open("driver:" + driver));
  }
  return stranger_->NewStream();
}

absl::Status Device::Select() {
  return ToStatus(blockyard_set_device(instance_, 0));
}

absl::Status Device::Synchronize() {
  return ToStatus(blockyard_device_synchronize(instance_, 0));
}

absl::StatusOr<internal::MemoryInfo> Device::QueryMemory() {
  internal::MemoryInfo info;
  BLOCKYARD_RETURN_IF_ERROR(ToStatus(blockyard_memory_info(
      instance_, 0, &info.free_bytes, &info.total_bytes)));
  return info;
}

}  // namespace blockyard::benchmarks
