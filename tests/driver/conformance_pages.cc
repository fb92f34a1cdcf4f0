// Virtual memory.

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>

#include "base/status_macros.h"
#include "tests/driver/conformance.h"
#include "tests/support/status_matchers.h"

namespace blockyard::internal {
namespace {

using ::testing::Not;
using enum absl::StatusCode;

constexpr size_t kPage = 2 * kMiB;

// Addresses for 16 pages on device 0. Frees whatever a test leaves in them.
class Window {
 public:
  explicit Window(Driver& driver) : driver_(driver) {}
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;
  ~Window() {
    if (begin_ == 0) return;
    EXPECT_OK(driver_.SynchronizeDevice(0));
    while (!mapped_.empty()) EXPECT_OK(Unmap(mapped_.begin()->second));
    while (!pages_.empty()) EXPECT_OK(Release(*pages_.begin()));
    EXPECT_OK(driver_.FreeAddresses(0, Slots(0, kSlots)));
  }

  absl::Status Reserve() {
    BLOCKYARD_ASSIGN_OR_RETURN(begin_,
                               driver_.ReserveAddresses(0, kSlots * kPage));
    return absl::OkStatus();
  }
  Range Slots(size_t first, size_t count = 1) const {
    return {begin_ + first * kPage, count * kPage};
  }

  absl::StatusOr<PageHandle> Own(absl::StatusOr<PageHandle> page) {
    if (page.ok()) pages_.insert(*page);
    return page;
  }
  absl::StatusOr<PageHandle> Create(size_t bytes = kPage) {
    return Own(driver_.CreatePage(0, bytes));
  }
  absl::Status Release(PageHandle page) {
    pages_.erase(pages_.find(page));
    return driver_.ReleasePage(0, page);
  }

  absl::Status MapWithoutAccess(Range range, PageHandle page) {
    BLOCKYARD_RETURN_IF_ERROR(driver_.MapPage(0, range, page));
    mapped_[range.begin] = range;
    return absl::OkStatus();
  }
  absl::Status Map(Range range, PageHandle page) {
    BLOCKYARD_RETURN_IF_ERROR(MapWithoutAccess(range, page));
    return driver_.SetAccess(0, range, 0, true);
  }
  absl::StatusOr<PageHandle> MapNew(Range range) {
    BLOCKYARD_ASSIGN_OR_RETURN(const PageHandle page, Create(range.bytes));
    BLOCKYARD_RETURN_IF_ERROR(Map(range, page));
    return page;
  }
  absl::Status Unmap(Range range) {
    mapped_.erase(range.begin);
    return driver_.UnmapPage(0, range);
  }

 private:
  static constexpr size_t kSlots = 16;

  Driver& driver_;
  Address begin_ = 0;
  std::multiset<PageHandle> pages_;  // An import may repeat a handle.
  std::map<Address, Range> mapped_;
};

#define RESERVE_WINDOW_OR_SKIP()                                           \
  if (info_.page_granularity == 0) GTEST_SKIP() << "needs virtual memory"; \
  Window window(driver());                                                 \
  ASSERT_OK(window.Reserve())

TEST_P(ConformanceTest, PagesWorkWhereTheyAreAdvertised) {
  if (info_.page_granularity == 0) GTEST_SKIP() << "needs virtual memory";
  EXPECT_TRUE(driver().PagesWork(0));
}

TEST_P(ConformanceTest, WatcherHearsOfEachPageThatIsReleased) {
  if (info_.page_granularity == 0) GTEST_SKIP() << "needs virtual memory";
  struct Watcher : PageWatcher {
    void BeforeRelease(int /*device*/, PageHandle page) noexcept override {
      last = page;
    }
    bool IsOpenElsewhere(int /*device*/, PageHandle /*page*/) override {
      return false;
    }
    PageHandle last = {};
  } watcher;
  ASSERT_OK_AND_ASSIGN(const PageHandle page, driver().CreatePage(0, kPage));
  driver().WatchPages(&watcher);
  EXPECT_OK(driver().ReleasePage(0, page));
  driver().WatchPages(nullptr);
  EXPECT_EQ(watcher.last, page);
}

TEST_P(ConformanceTest, VirtualMemoryIsUnimplementedExactlyWhenAbsent) {
  const absl::StatusCode expected =
      info_.page_granularity == 0 ? kUnimplemented : kOk;
  Window window(driver());
  ASSERT_THAT(window.Reserve(), StatusIs(expected));
  EXPECT_THAT(window.Create(), StatusIs(expected));
}

TEST_P(ConformanceTest, ReservesFarMoreAddressesThanTheDeviceHasMemory) {
  if (info_.page_granularity == 0) GTEST_SKIP() << "needs virtual memory";
  constexpr size_t kBytes = 1024 * kGiB;
  ASSERT_OK_AND_ASSIGN(const Address address,
                       driver().ReserveAddresses(0, kBytes));
  EXPECT_EQ(address % kPage, 0);
  EXPECT_OK(driver().FreeAddresses(0, {address, kBytes}));
}

TEST_P(ConformanceTest, RefusesPagesOfOddOrImpossibleSize) {
  RESERVE_WINDOW_OR_SKIP();
  EXPECT_THAT(window.Create(kPage + 4 * kKiB), StatusIs(kInvalidArgument));
  EXPECT_THAT(window.Create(RoundUp(2 * info_.total_bytes, kPage)),
              StatusIs(kResourceExhausted));
  EXPECT_OK(window.Create());
}

TEST_P(ConformanceTest, APageMapsOnlyWholeAndWhereNoneIs) {
  RESERVE_WINDOW_OR_SKIP();
  ASSERT_OK_AND_ASSIGN(const PageHandle page, window.Create(2 * kPage));
  EXPECT_THAT(window.MapWithoutAccess(window.Slots(8), page), Not(IsOk()));
  ASSERT_OK(window.Map(window.Slots(0, 2), page));
  EXPECT_THAT(window.MapWithoutAccess(window.Slots(1, 2), page), Not(IsOk()));
  ForgiveViolations();
}

TEST_P(ConformanceTest, APageAtTwoAddressesHasOneContent) {
  RESERVE_WINDOW_OR_SKIP();
  ASSERT_OK_AND_ASSIGN(const PageHandle page, window.MapNew(window.Slots(0)));
  ASSERT_OK(window.Map(window.Slots(5), page));
  ASSERT_OK(kernels().Stamp(a_, window.Slots(0), 1));
  EXPECT_THAT(WrongWords(window.Slots(5), 1), IsOkAndHolds(0));
  ASSERT_OK(driver().Fill(window.Slots(5), 2, a_));
  EXPECT_THAT(WrongWords(window.Slots(0), 0x02020202), IsOkAndHolds(0));
}

TEST_P(ConformanceTest, HostPagesAreUnimplementedExactlyWhenAbsent) {
  Window window(driver());
  window.Reserve().IgnoreError();
  EXPECT_THAT(window.Own(driver().CreateHostPage(0, kPage)),
              StatusIs(info_.has_host_pages ? kOk : kUnimplemented));
}

TEST_P(ConformanceTest, HostAndDevicePagesWorkAsOneRange) {
  if (!info_.has_host_pages) GTEST_SKIP() << "needs host pages";
  RESERVE_WINDOW_OR_SKIP();
  ASSERT_OK(window.MapNew(window.Slots(0)));
  ASSERT_OK(window.MapNew(window.Slots(8, 3)));
  ASSERT_OK_AND_ASSIGN(const PageHandle page,
                       window.Own(driver().CreateHostPage(0, 2 * kPage)));
  ASSERT_OK(window.Map(window.Slots(1, 2), page));
  ASSERT_OK(window.Map(window.Slots(5, 2), page));
  const Range mixed = window.Slots(0, 3);
  const Range plain = window.Slots(8, 3);

  ASSERT_OK(kernels().Stamp(a_, mixed, 1));
  EXPECT_THAT(WrongWords(window.Slots(5, 2), 1), IsOkAndHolds(0));
  ASSERT_OK(driver().Copy(plain.begin, mixed.begin, mixed.bytes,
                          CopyKind::kDeviceToDevice, a_));
  EXPECT_THAT(WrongWords(plain, 1), IsOkAndHolds(0));
  ASSERT_OK(driver().Fill(plain, 2, a_));
  ASSERT_OK(driver().Copy(mixed.begin, plain.begin, mixed.bytes,
                          CopyKind::kInferred, a_));
  EXPECT_THAT(WrongWords(mixed, 0x02020202), IsOkAndHolds(0));
  ASSERT_OK(driver().Fill(mixed, 3, a_));
  EXPECT_THAT(WrongWords(mixed, 0x03030303), IsOkAndHolds(0));
  EXPECT_THAT(driver().ExportPage(0, page), Not(IsOk()));
}

TEST_P(ConformanceTest, RefusesMoreHostPagesThanTheHostCanSpare) {
  if (!info_.has_host_pages) GTEST_SKIP() << "needs host pages";
  EXPECT_THAT(driver().CreateHostPage(0, size_t{1} << 45),
              StatusIs(kResourceExhausted));
}

TEST_P(ConformanceTest, ABackupKeepsWhatIsCopiedToIt) {
  RESERVE_WINDOW_OR_SKIP();
  const Range range = window.Slots(0, 2);
  ASSERT_OK(window.MapNew(range));
  ASSERT_OK_AND_ASSIGN(const Address backup,
                       driver().AllocateBackup(0, range.bytes));
  ASSERT_OK(kernels().Stamp(a_, range, 1));
  ASSERT_OK(driver().Copy(backup, range.begin, range.bytes,
                          CopyKind::kDeviceToHost, a_));
  ASSERT_OK(kernels().Stamp(a_, range, 2));
  ASSERT_OK(driver().Copy(range.begin, backup, range.bytes,
                          CopyKind::kHostToDevice, a_));
  EXPECT_THAT(WrongWords(range, 1), IsOkAndHolds(0));
  EXPECT_OK(driver().FreeBackup(0, {backup, range.bytes}));
}

TEST_P(ConformanceTest, APageMovesUnderQueuedWorkWithoutAWrongWord) {
  RESERVE_WINDOW_OR_SKIP();
  Range old = window.Slots(0);
  ASSERT_OK_AND_ASSIGN(const PageHandle page, window.MapNew(old));
  const EventHandle left = NewEvent();
  for (uint32_t move = 1; move <= 50; ++move) {
    ASSERT_OK(kernels().Delay(a_, absl::Microseconds(200)));
    ASSERT_OK(kernels().Stamp(a_, old, move));
    ASSERT_OK(driver().RecordEvent(left, a_));
    const Range next = window.Slots(move % 3);
    ASSERT_OK(window.Map(next, page));
    ASSERT_OK(kernels().Delay(a_, absl::Microseconds(200)));
    ASSERT_OK(kernels().Verify(a_, next, move));
    ASSERT_OK(driver().SynchronizeEvent(0, left));
    ASSERT_OK(window.Unmap(old));
    old = next;
  }
  EXPECT_THAT(kernels().TakeWrongWords(0), IsOkAndHolds(0));
}

TEST_P(ConformanceTest, MapUnmapAndReleaseDoNotWaitForOtherWork) {
  RESERVE_WINDOW_OR_SKIP();
  ASSERT_OK_AND_ASSIGN(const PageHandle page, window.MapNew(window.Slots(0)));
  ASSERT_OK(Hold(a_));
  EXPECT_OK(window.MapWithoutAccess(window.Slots(1), page));
  EXPECT_OK(window.Unmap(window.Slots(0)));
  EXPECT_OK(window.Unmap(window.Slots(1)));
  EXPECT_OK(window.Release(page));
  EXPECT_TRUE(StaysPending(Record(a_)));
  EXPECT_OK(kernels().Resume(a_));
}

TEST_P(ConformanceTest, AReleasedPageLivesWhileItIsMapped) {
  RESERVE_WINDOW_OR_SKIP();
  ASSERT_OK_AND_ASSIGN(const PageHandle page, window.MapNew(window.Slots(0)));
  ASSERT_OK(window.Release(page));
  ASSERT_OK(window.MapNew(window.Slots(1)));
  ASSERT_OK(kernels().Stamp(a_, window.Slots(0), 1));
  ASSERT_OK(kernels().Stamp(a_, window.Slots(1), 2));
  EXPECT_THAT(WrongWords(window.Slots(0), 1), IsOkAndHolds(0));
}

TEST_P(ConformanceTest, CopiesAndFillsCrossNeighbouringPagesOfMixedSize) {
  RESERVE_WINDOW_OR_SKIP();
  for (const Range range : {window.Slots(0), window.Slots(1, 3),
                            window.Slots(4), window.Slots(5)}) {
    ASSERT_OK_AND_ASSIGN(const PageHandle page, window.Create(range.bytes));
    ASSERT_OK(window.MapWithoutAccess(range, page));
  }
  ASSERT_OK(driver().SetAccess(0, window.Slots(0, 6), 0, true));
  const Range from = {window.Slots(1).begin - 512, 2 * kPage};
  const Range to = {window.Slots(4).begin - 1024, from.bytes};
  ASSERT_OK(kernels().Stamp(a_, window.Slots(0, 6), 1));
  ASSERT_OK(driver().Fill(from, 7, a_));
  ASSERT_OK(driver().Copy(to.begin, from.begin, to.bytes,
                          CopyKind::kDeviceToDevice, a_));
  EXPECT_THAT(WrongWords(to, 0x07070707), IsOkAndHolds(0));
  EXPECT_THAT(WrongWords(window.Slots(0, 6), 1),
              IsOkAndHolds((from.bytes + to.bytes) / sizeof(uint32_t)));
}

TEST_P(ConformanceTest, ContentsOutlastRevokedAccess) {
  RESERVE_WINDOW_OR_SKIP();
  const Range range = window.Slots(0);
  ASSERT_OK(window.MapNew(range));
  ASSERT_OK(kernels().Stamp(a_, range, 1));
  ASSERT_OK(driver().SynchronizeStream(a_));
  EXPECT_OK(driver().SetAccess(0, range, 0, false));
  ASSERT_OK(driver().SetAccess(0, range, 0, true));
  EXPECT_THAT(WrongWords(range, 1), IsOkAndHolds(0));
}

TEST_P(ConformanceTest, AMappedPageIsDeviceMemory) {
  RESERVE_WINDOW_OR_SKIP();
  ASSERT_OK(window.MapNew(window.Slots(0)));
  const Address inside = window.Slots(0).begin + 100;
  EXPECT_THAT(
      driver().DescribePointer(inside),
      IsOkAndHolds(testing::FieldsAre(MemoryKind::kDevice, 0, inside, 0)));
}

TEST_P(ConformanceTest, AnImportedPageIsTheExportedOneAndOutlivesIt) {
  RESERVE_WINDOW_OR_SKIP();
  const Range exported = window.Slots(0);
  const Range imported = window.Slots(4);
  ASSERT_OK_AND_ASSIGN(const PageHandle page, window.MapNew(exported));
  ASSERT_OK(kernels().Stamp(a_, exported, 1));
  ASSERT_OK_AND_ASSIGN(const int fd, driver().ExportPage(0, page));
  const auto copy = window.Own(driver().ImportPage(0, fd));
  EXPECT_EQ(close(fd), 0);
  ASSERT_OK(copy);
  ASSERT_OK(window.Map(imported, *copy));
  EXPECT_THAT(WrongWords(imported, 1), IsOkAndHolds(0));

  ASSERT_OK(kernels().Stamp(a_, exported, 2));
  ASSERT_OK(driver().SynchronizeStream(a_));
  ASSERT_OK(window.Unmap(exported));
  ASSERT_OK(window.Release(page));
  EXPECT_THAT(WrongWords(imported, 2), IsOkAndHolds(0));
}

TEST_P(ConformanceTest, SetAccessOpensAPageToAPeer) {
  RESERVE_WINDOW_OR_SKIP();
  if (!driver().CanAccessPeer(1, 0).value_or(false)) {
    GTEST_SKIP() << "needs two devices with peer access";
  }
  ASSERT_OK(window.MapNew(window.Slots(0)));
  ASSERT_OK(driver().SetAccess(0, window.Slots(0), 1, true));
  ASSERT_OK(kernels().Stamp({.device = 1}, window.Slots(0), 4));
  EXPECT_THAT(WrongWords(window.Slots(0), 4), IsOkAndHolds(0));
}

TEST_P(ConformanceTest, PagesCanBeMadeAndMappedDuringAGlobalCapture) {
  RESERVE_WINDOW_OR_SKIP();
  ASSERT_OK(kernels().BeginCapture(a_, CaptureMode::kGlobal));
  const absl::Status mapped = window.MapNew(window.Slots(0)).status();
  if (mapped.ok()) {
    EXPECT_OK(kernels().Stamp(a_, window.Slots(0), 6));
  }
  const absl::StatusOr<GraphHandle> graph = EndCapture(a_);
  ASSERT_OK(mapped);
  ASSERT_OK(graph);
  ASSERT_OK(kernels().Launch(*graph, a_));
  EXPECT_THAT(WrongWords(window.Slots(0), 6), IsOkAndHolds(0));
}

}  // namespace
}  // namespace blockyard::internal
