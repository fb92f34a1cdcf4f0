#include "base/host_memory.h"

#include <cstddef>
#include <filesystem>
#include <fstream>
#include <string>

#include "base/bytes.h"
#include "gtest/gtest.h"

namespace blockyard::internal {
namespace {

// A host of 64 GiB, of which 40 are available.
class HostMemoryTest : public testing::Test {
 protected:
  HostMemoryTest() {
    Write("proc/meminfo",
          "MemTotal: 67108864 kB\nMemFree: 1 kB\nMemAvailable: 41943040 kB");
  }
  ~HostMemoryTest() override { std::filesystem::remove_all(root_); }

  void Write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text << "\n";
  }
  void WriteGib(const std::string& name, size_t gib) const {
    Write(name, std::to_string(gib * kGiB));
  }
  size_t SpareGib() const { return HostBytesToSpare(root_) / kGiB; }

  const std::filesystem::path root_ = testing::TempDir() + "host";
};

TEST_F(HostMemoryTest, TheHostKeepsASixteenth) {
  Write("proc/self/cgroup", "0::/");
  Write("sys/fs/cgroup/memory.max", "max");
  EXPECT_EQ(SpareGib(), 36);
}

TEST_F(HostMemoryTest, TheTightestGroupAboveTheProcessCounts) {
  Write("proc/self/cgroup", "0::/job/step");
  Write("sys/fs/cgroup/job/step/memory.max", "max");
  WriteGib("sys/fs/cgroup/job/memory.max", 16);
  WriteGib("sys/fs/cgroup/job/memory.current", 10);
  EXPECT_EQ(SpareGib(), 5);
  Write("sys/fs/cgroup/job/memory.stat",
        "anon 1\ninactive_file " + std::to_string(3 * kGiB));
  EXPECT_EQ(SpareGib(), 8);
}

TEST_F(HostMemoryTest, AContainerOfTheFirstVersionSeesItsGroupAtTheMount) {
  Write("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/docker/1234");
  WriteGib("sys/fs/cgroup/memory/memory.limit_in_bytes", 16);
  WriteGib("sys/fs/cgroup/memory/memory.usage_in_bytes", 16);
  EXPECT_EQ(HostBytesToSpare(root_), 0);
}

TEST(ThisHost, CanSpareLessThanItHas) {
  EXPECT_LT(HostBytesToSpare(), HostMemoryBytes());
}

}  // namespace
}  // namespace blockyard::internal
