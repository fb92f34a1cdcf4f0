#ifndef BLOCKYARD_BASE_FORMAT_BYTES_H_
#define BLOCKYARD_BASE_FORMAT_BYTES_H_

#include <cstdint>
#include <string>

namespace blockyard::internal {

// For people: "512 B", "1.50 GiB".
std::string FormatBytes(uint64_t bytes);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_BASE_FORMAT_BYTES_H_
