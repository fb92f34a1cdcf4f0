// The exporter and the importer have a driver each, as two processes would.

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <iterator>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "allocator/allocator.h"
#include "base/bytes.h"
#include "base/range.h"
#include "driver/simulated/simulated_types.h"
#include "driver/types.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_driver.h"
#include "tests/transfer/sharing/eventually.h"
#include "transfer/sharing/exporter.h"
#include "transfer/sharing/importer.h"
#include "transfer/sharing/mapping_cache.h"
#include "transfer/sharing/ticket.h"

namespace blockyard::internal {
namespace {

using ::testing::HasSubstr;

constexpr size_t kBytes = 41 * kMiB;
constexpr StreamRef kStream = {};
constexpr std::chrono::minutes kPatience{1};

ptrdiff_t OpenFiles() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"),
                       std::filesystem::directory_iterator());
}

class SharingTest : public DriverTest {
 protected:
  void SetUp() override {
    DriverTest::SetUp();
    if (!is_open() || !receiver_.Open(GetParam())) return;
    allocator_.emplace(driver());
    exporter_.emplace(*allocator_, kPatience);
    importer_.emplace(receiver_.driver());
    // So that the block starts inside a page.
    ASSERT_OK_AND_ASSIGN(neighbour_, allocator_->Allocate(3 * kMiB, kStream));
    ASSERT_OK_AND_ASSIGN(block_, allocator_->Allocate(kBytes, kStream));
    ASSERT_OK_AND_ASSIGN(ticket_, exporter_->Issue(block_));
  }

  // Whether the sender sees what the receiver writes through `ticket`.
  bool Reaches(const Ticket& ticket, Range block) {
    const absl::StatusOr<Address> opened = importer_->Open(ticket, 0);
    EXPECT_OK(opened);
    if (!opened.ok()) return false;
    EXPECT_OK(
        receiver_.kernels().Stamp(kStream, {*opened, block.bytes}, ++stamp_));
    EXPECT_OK(importer_->Close(*opened));
    EXPECT_OK(kernels().Verify(kStream, block, stamp_));
    return kernels().TakeWrongWords(0).value_or(1) == 0;
  }
  bool SendsNewBlock(size_t bytes) {
    const Address block = allocator_->Allocate(bytes, kStream).value();
    return Reaches(exporter_->Issue(block).value(), {block, bytes});
  }
  void ReleaseEverything() {
    ASSERT_OK(allocator_->Free(block_));
    ASSERT_OK(allocator_->Free(neighbour_));
    ASSERT_OK(allocator_->EmptyCache(0));
  }
  std::string ErrorOfOpening(const Ticket& ticket) {
    return importer_->Open(ticket, 0).status().ToString();
  }

  TestDriver receiver_;
  std::optional<Allocator> allocator_;
  std::optional<Exporter> exporter_;
  std::optional<Importer> importer_;
  Address neighbour_ = 0;
  Address block_ = 0;
  Ticket ticket_;
  uint32_t stamp_ = 0;
};

TEST_P(SharingTest, ImporterAndExporterSeeTheSameBytes) {
  EXPECT_TRUE(Reaches(ticket_, {block_, kBytes}));
}

TEST_P(SharingTest, EachOpenNeedsOneClose) {
  ASSERT_OK_AND_ASSIGN(const Address opened, importer_->Open(ticket_, 0));
  ASSERT_THAT(importer_->Open(ticket_, 0), IsOkAndHolds(opened));
  EXPECT_OK(importer_->Close(opened));
  EXPECT_OK(importer_->Close(opened));
  EXPECT_THAT(importer_->Close(opened), StatusIs(absl::StatusCode::kNotFound));
}

TEST_P(SharingTest, BlockOnMorePagesThanOneRequestHoldsIsShared) {
  std::vector<Address> blocks(2 * (PageRequest::kMostPages + 1));
  ASSERT_OK_AND_ASSIGN(const PoolId pool, allocator_->CreatePool(0));
  for (Address& block : blocks) {
    ASSERT_OK_AND_ASSIGN(block, allocator_->Allocate(8 * kMiB, kStream, pool));
  }
  for (const Address block : blocks) ASSERT_OK(allocator_->Free(block));
  const size_t bytes = blocks.size() * 8 * kMiB;
  ASSERT_OK_AND_ASSIGN(const Address block,
                       allocator_->Allocate(bytes, kStream, pool));
  ASSERT_OK_AND_ASSIGN(Ticket ticket, exporter_->Issue(block));
  ASSERT_GT(ticket.pages.size(), PageRequest::kMostPages);
  ticket.block.offset += bytes - kMiB;
  EXPECT_TRUE(Reaches(ticket, {block + bytes - kMiB, kMiB}));
}

TEST_P(SharingTest, NewPagesAtTheAddressesOfReleasedOnesAreNotMistaken) {
  ASSERT_TRUE(Reaches(ticket_, {block_, kBytes}));
  ReleaseEverything();
  EXPECT_TRUE(SendsNewBlock(3 * kMiB));
  EXPECT_TRUE(SendsNewBlock(kBytes));
}

TEST_P(SharingTest, SenderCanAskWhetherABlockIsOpenElsewhere) {
  EXPECT_THAT(exporter_->IsOpenElsewhere(block_), IsOkAndHolds(false));
  ASSERT_OK_AND_ASSIGN(const Address opened, importer_->Open(ticket_, 0));
  EXPECT_THAT(exporter_->IsOpenElsewhere(block_), IsOkAndHolds(true));
  EXPECT_THAT(exporter_->IsOpenElsewhere(block_), IsOkAndHolds(true));
  ASSERT_OK(importer_->Close(opened));
  EXPECT_THAT(exporter_->IsOpenElsewhere(block_), IsOkAndHolds(false));
  EXPECT_TRUE(Reaches(ticket_, {block_, kBytes}));
}

TEST_P(SharingTest, DescriptorsDoNotPileUp) {
  ASSERT_TRUE(Reaches(ticket_, {block_, kBytes}));
  const ptrdiff_t before = OpenFiles();
  for (int i = 0; i < 20; ++i) {
    Importer passing(receiver_.driver());
    ASSERT_OK(passing.Close(passing.Open(ticket_, 0).value()));
  }
  EXPECT_TRUE(Eventually([&] { return OpenFiles() <= before; }));
}

TEST_P(SharingTest, TicketWithoutTheSecretIsRefused) {
  ASSERT_TRUE(Reaches(ticket_, {block_, kBytes}));
  Ticket guessed = ticket_;
  guessed.sender.secret[1] ^= 1;
  EXPECT_THAT(ErrorOfOpening(guessed), HasSubstr("did not issue this ticket"));
  EXPECT_TRUE(Reaches(ticket_, {block_, kBytes}));
}

TEST_P(SharingTest, TicketDoesNotOpenTheNextBlockAtItsAddress) {
  ASSERT_OK(allocator_->Free(block_));
  ASSERT_THAT(allocator_->Allocate(kBytes, kStream), IsOkAndHolds(block_));
  EXPECT_THAT(ErrorOfOpening(ticket_), HasSubstr("has freed the block"));
  EXPECT_TRUE(Reaches(exporter_->Issue(block_).value(), {block_, kBytes}));
}

TEST_P(SharingTest, TicketDoesNotOpenPagesThatWereReleased) {
  ASSERT_OK(importer_->Open(ticket_, 0));
  ReleaseEverything();
  EXPECT_THAT(ErrorOfOpening(ticket_), HasSubstr("has freed the block"));
}

TEST_P(SharingTest, ErrorSaysThatTheSenderHasGone) {
  exporter_.reset();
  EXPECT_THAT(ErrorOfOpening(ticket_), HasSubstr("must still be running"));
}

TEST_P(SharingTest, PeersReachBlocksOpenedBeforeAndAfter) {
  if (driver().device_count() < 2) GTEST_SKIP() << "needs two devices";
  ASSERT_OK_AND_ASSIGN(const Ticket kept, exporter_->Issue(neighbour_));
  ASSERT_TRUE(Reaches(kept, {neighbour_, kMiB}));
  ASSERT_OK_AND_ASSIGN(const Address before, importer_->Open(ticket_, 0));
  ASSERT_OK(importer_->AllowPeer(0, 1));
  ASSERT_OK_AND_ASSIGN(const Address after, importer_->Open(kept, 0));
  for (const Address opened : {before, after}) {
    EXPECT_OK(receiver_.kernels().Stamp({.device = 1}, {opened, kMiB}, 1));
    EXPECT_OK(importer_->Close(opened));
  }
}

TEST_P(SharingTest, ThreadsShareWhileTheSenderReleasesPages) {
  std::vector<std::jthread> threads;
  for (size_t mib : {1, 3, 20}) {
    threads.emplace_back([this, mib] {
      for (int round = 0; round < 30; ++round) {
        const Address block = allocator_->Allocate(mib * kMiB, kStream).value();
        ASSERT_OK_AND_ASSIGN(
            const Address opened,
            importer_->Open(exporter_->Issue(block).value(), 0));
        EXPECT_OK(importer_->Close(opened));
        EXPECT_OK(allocator_->Free(block));
        EXPECT_OK(allocator_->EmptyCache(0));
      }
    });
  }
}

INSTANTIATE_TEST_SUITE_P(Drivers, SharingTest,
                         testing::Values(SimulatedSpec(), CudaSpec()),
                         testing::PrintToStringParamName());

// These count what the receiver's driver does and holds.
class KeptMappingsTest : public SharingTest {
 protected:
  SimulatedResources Held() const { return receiver_.simulated()->resources(); }
  uint64_t Calls(SimulatedCall call) const {
    return receiver_.simulated()->call_count(call);
  }
};

TEST_P(KeptMappingsTest, BlockThatIsSentAgainIsNotMappedAgain) {
  ASSERT_TRUE(Reaches(ticket_, {block_, kBytes}));
  const uint64_t mapped = Calls(SimulatedCall::kMapPage);
  ASSERT_OK(allocator_->Free(block_));
  ASSERT_TRUE(SendsNewBlock(kBytes));
  EXPECT_EQ(Calls(SimulatedCall::kMapPage), mapped);
}

TEST_P(KeptMappingsTest, EachPageIsExportedAndImportedOnce) {
  for (int i = 0; i < 30; ++i) ASSERT_TRUE(SendsNewBlock(3 * kMiB));
  const size_t pages = simulated()->resources().pages;
  EXPECT_LE(simulated()->call_count(SimulatedCall::kExportPage), pages);
  EXPECT_LE(Calls(SimulatedCall::kImportPage), pages);
}

TEST_P(KeptMappingsTest, NothingIsKeptOnceTheSenderHasReleasedIt) {
  ASSERT_TRUE(Reaches(ticket_, {block_, kBytes}));
  ASSERT_GT(Held().mappings, 0);
  ReleaseEverything();
  EXPECT_EQ(Held(), SimulatedResources());
}

TEST_P(KeptMappingsTest, ReleaseLeavesTheOpenBlockOnANeighbouringPage) {
  ASSERT_OK_AND_ASSIGN(const Ticket small, exporter_->Issue(neighbour_));
  ASSERT_TRUE(Reaches(ticket_, {block_, kBytes}));
  ASSERT_OK_AND_ASSIGN(const Address opened, importer_->Open(small, 0));
  ASSERT_OK(allocator_->Free(block_));
  ASSERT_OK(allocator_->EmptyCache(0));
  EXPECT_EQ(Held().mappings, small.pages.size());
  EXPECT_OK(receiver_.kernels().Stamp(kStream, {opened, kMiB}, 1));
  EXPECT_OK(importer_->Close(opened));
}

TEST_P(KeptMappingsTest, SendersEndLeavesOnlyOpenBlocksUntilTheyAreClosed) {
  ASSERT_TRUE(SendsNewBlock(kKiB));
  ASSERT_OK_AND_ASSIGN(const Address opened, importer_->Open(ticket_, 0));
  exporter_.reset();
  EXPECT_TRUE(
      Eventually([&] { return Held().mappings == ticket_.pages.size(); }));
  EXPECT_THAT(ErrorOfOpening(ticket_), HasSubstr("must still be running"));
  EXPECT_OK(receiver_.kernels().Stamp(kStream, {opened, kBytes}, 1));
  EXPECT_OK(importer_->Close(opened));
  EXPECT_EQ(Held(), SimulatedResources());
}

TEST_P(KeptMappingsTest, FailureOfAnyStepLeavesNothingAndCanBeRetried) {
  using enum SimulatedCall;
  for (const SimulatedCall call :
       {kImportPage, kReserveAddresses, kMapPage, kSetAccess}) {
    receiver_.simulated()->FailNextCall(call);
    EXPECT_FALSE(importer_->Open(ticket_, 0).ok());
    EXPECT_TRUE(Reaches(ticket_, {block_, kBytes}));
    EXPECT_THAT(exporter_->IsOpenElsewhere(block_), IsOkAndHolds(false));
    EXPECT_EQ(Held(), SimulatedResources());
  }
}

TEST_P(KeptMappingsTest, KeptMappingsAreBounded) {
  // Tickets that list one page over and over stand for ever more views of it.
  constexpr size_t kMost = MappingCache::kMostPages;
  ticket_.pages.assign(kMost / 4, ticket_.pages.front());
  for (int i = 0; i < 6; ++i) {
    ticket_.pages.pop_back();
    ASSERT_OK(importer_->Close(importer_->Open(ticket_, 0).value()));
  }
  EXPECT_LE(Held().mappings, kMost);
}

INSTANTIATE_TEST_SUITE_P(Drivers, KeptMappingsTest,
                         testing::Values(SimulatedSpec()),
                         testing::PrintToStringParamName());

TEST(TicketTest, OnlyWholeTicketsOfThisVersionParse) {
  Ticket ticket = {.block = {.offset = 512},
                   .pages = {{PageSerial{1}, kMiB}, {PageSerial{7}, kGiB}}};
  std::string bytes = ticket.Serialize();
  EXPECT_EQ(Ticket::Parse(bytes)->Serialize(), bytes);
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_FALSE(Ticket::Parse(bytes.substr(0, size)).ok()) << size;
  }
  ++bytes[0];
  EXPECT_THAT(Ticket::Parse(bytes).status().message(),
              HasSubstr("another version"));
  ticket.block.offset = kMiB;
  EXPECT_FALSE(Ticket::Parse(ticket.Serialize()).ok());
}

}  // namespace
}  // namespace blockyard::internal
