#include <sys/wait.h>
#include <unistd.h>

#include <cstddef>
#include <filesystem>
#include <functional>
#include <iterator>
#include <optional>

#include "absl/status/status.h"
#include "allocator/allocator.h"
#include "base/bytes.h"
#include "base/range.h"
#include "driver/types.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_driver.h"
#include "transfer/sharing/channel.h"
#include "transfer/sharing/exporter.h"
#include "transfer/sharing/importer.h"
#include "transfer/sharing/protocol.h"

namespace blockyard::internal {
namespace {

using ::testing::HasSubstr;

constexpr size_t kBytes = 41 * kMiB;
constexpr StreamRef kStream = {};

ptrdiff_t OpenFiles() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"),
                       std::filesystem::directory_iterator());
}

class SharingTest : public DriverTest {
 protected:
  void SetUp() override {
    DriverTest::SetUp();
    if (!is_open()) return;
    allocator_.emplace(driver());
    exporter_.emplace(*allocator_);
    importer_.emplace(driver());
    // So that the block starts inside a page.
    ASSERT_OK(allocator_->Allocate(3 * kMiB, kStream));
    ASSERT_OK_AND_ASSIGN(block_, allocator_->Allocate(kBytes, kStream));
    ASSERT_OK_AND_ASSIGN(ticket_, exporter_->Issue(block_));
  }

  std::optional<Allocator> allocator_;
  std::optional<Exporter> exporter_;
  std::optional<Importer> importer_;
  Address block_ = 0;
  Ticket ticket_;
};

TEST_P(SharingTest, ImporterAndExporterSeeTheSameBytes) {
  ASSERT_OK_AND_ASSIGN(const Address opened, importer_->Open(ticket_, 0));
  EXPECT_NE(opened, block_);
  ASSERT_OK(kernels().Stamp(kStream, {opened, kBytes}, 7));
  ASSERT_OK(importer_->Close(opened));
  ASSERT_OK(kernels().Verify(kStream, {block_, kBytes}, 7));
  EXPECT_THAT(kernels().TakeWrongWords(0), IsOkAndHolds(0));
  EXPECT_THAT(importer_->Close(opened), StatusIs(absl::StatusCode::kNotFound));
}

TEST_P(SharingTest, DescriptorsDoNotPileUp) {
  ASSERT_OK(importer_->Close(importer_->Open(ticket_, 0).value()));
  const ptrdiff_t before = OpenFiles();
  for (int i = 0; i < 20; ++i) {
    ASSERT_OK(importer_->Close(importer_->Open(ticket_, 0).value()));
  }
  // The exporter may not yet have closed its end, and the last page's.
  EXPECT_LE(OpenFiles(), before + 2);
}

TEST_P(SharingTest, TicketWithoutTheSecretIsRefused) {
  Ticket guessed = ticket_;
  guessed.secret[1] ^= 1;
  EXPECT_THAT(importer_->Open(guessed, 0).status().ToString(),
              HasSubstr("did not issue this ticket"));
  EXPECT_OK(importer_->Close(importer_->Open(ticket_, 0).value()));
}

TEST_P(SharingTest, TicketDoesNotOpenTheNextBlockAtItsAddress) {
  ASSERT_OK(allocator_->Free(block_));
  ASSERT_THAT(allocator_->Allocate(kBytes, kStream), IsOkAndHolds(block_));
  EXPECT_THAT(importer_->Open(ticket_, 0).status().ToString(),
              HasSubstr("has freed the block"));
}

TEST_P(SharingTest, ErrorSaysThatTheSenderHasGone) {
  exporter_.reset();
  EXPECT_THAT(importer_->Open(ticket_, 0).status().ToString(),
              HasSubstr("must still be running"));
}

TEST_P(SharingTest, PeersReachBlocksOpenedBeforeAndAfter) {
  if (driver().device_count() < 2) GTEST_SKIP() << "needs two devices";
  ASSERT_OK_AND_ASSIGN(const Address before, importer_->Open(ticket_, 0));
  ASSERT_OK(importer_->AllowPeer(0, 1));
  ASSERT_OK_AND_ASSIGN(const Address after, importer_->Open(ticket_, 0));
  for (const Address opened : {before, after}) {
    EXPECT_OK(kernels().Stamp({.device = 1}, {opened, kBytes}, 1));
    EXPECT_OK(importer_->Close(opened));
  }
}

INSTANTIATE_TEST_SUITE_P(Drivers, SharingTest,
                         testing::Values(SimulatedSpec(), CudaSpec()),
                         testing::PrintToStringParamName());

// Runs `body` in a child that is the user `user`, and gives its verdict.
bool HoldsFor(uid_t user, const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) _exit(setuid(user) == 0 && body() ? 0 : 1);
  int status = 1;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST(ChannelTest, BothEndsRefuseAnotherUser) {
  constexpr uid_t kNobody = 65534;
  if (geteuid() == kNobody || !HoldsFor(kNobody, [] { return true; })) {
    GTEST_SKIP() << "needs the right to change user";
  }
  const Token name = {static_cast<uint64_t>(getpid()), 1};
  ASSERT_OK_AND_ASSIGN(const Descriptor listener, Listen(name));
  EXPECT_TRUE(HoldsFor(kNobody, [&] {
    return absl::IsPermissionDenied(Connect(name).status());
  }));
  EXPECT_TRUE(absl::IsPermissionDenied(Accept(listener).status()));
}

}  // namespace
}  // namespace blockyard::internal
