#ifndef BLOCKYARD_BASE_IDS_H_
#define BLOCKYARD_BASE_IDS_H_

#include <array>
#include <cstdint>

// How every layer names devices, pools and kinds of memory.
namespace blockyard::internal {

// Stands for pinned host memory where a device is expected.
inline constexpr int kHostDevice = -128;

using PoolId = uint64_t;
inline constexpr PoolId kDefaultPool = 0;
// Segments, unless the backing option is set.
inline constexpr PoolId kLegacyPool = 1;

enum class Backing : uint8_t { kPages, kSegments };

// Blocks of up to 1 MiB live, and are counted, apart from larger ones.
enum SizeKind : uint8_t { kSmall, kLarge };
inline constexpr std::array<SizeKind, 2> kSizeKinds = {kSmall, kLarge};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_BASE_IDS_H_
