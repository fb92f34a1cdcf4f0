// Sharing with real processes that die, stop, fork or are another user's.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "allocator/allocator.h"
#include "base/bytes.h"
#include "base/range.h"
#include "driver/simulated/simulated_driver.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"
#include "tests/transfer/sharing/eventually.h"
#include "transfer/sharing/channel.h"
#include "transfer/sharing/exporter.h"
#include "transfer/sharing/importer.h"
#include "transfer/sharing/ticket.h"

namespace blockyard::internal {
namespace {

using ::testing::HasSubstr;

constexpr size_t kBytes = 40 * kMiB;

// One end of a pair of pipes between a test and its child.
class Mailbox {
 public:
  Mailbox(int in, int out) : in_(in), out_(out) {}
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox() {
    close(in_);
    close(out_);
  }

  void Put(const std::string& text) const {
    ASSERT_GT(write(out_, text.data(), text.size()), 0);
  }
  // Empty once the other end has gone.
  std::string Get() const {
    std::string text(4096, '\0');
    text.resize(std::max<ssize_t>(read(in_, text.data(), text.size()), 0));
    return text;
  }

 private:
  const int in_;
  const int out_;
};

// Make it before any thread is started.
class Child {
 public:
  explicit Child(const std::function<void(const Mailbox&)>& body) {
    std::array<int, 2> down = {};
    std::array<int, 2> up = {};
    EXPECT_EQ(pipe(down.data()) | pipe(up.data()), 0);
    pid_ = fork();
    close(pid_ == 0 ? down[1] : down[0]);
    close(pid_ == 0 ? up[0] : up[1]);
    if (pid_ == 0) {
      body(Mailbox(down[0], up[1]));
      _exit(0);
    }
    mailbox_ = std::make_unique<Mailbox>(up[0], down[1]);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { Kill(); }

  const Mailbox* operator->() const { return mailbox_.get(); }
  void Signal(int signal, int awaited) const {
    kill(pid_, signal);
    waitpid(pid_, nullptr, awaited);
  }
  void Kill() {
    if (pid_ > 0) Signal(SIGKILL, 0);
    pid_ = 0;
  }

 private:
  pid_t pid_ = 0;
  std::unique_ptr<Mailbox> mailbox_;
};

// Leaves a worker behind, as a data loader does. It ends with the test.
void ForkWorker(const Mailbox& parent) {
  if (fork() != 0) return;
  parent.Get();
  _exit(0);
}

struct SendingProcess {
  explicit SendingProcess(
      std::chrono::milliseconds patience = std::chrono::hours(1))
      : exporter(allocator, patience) {}

  SimulatedDriver driver;
  Allocator allocator{driver};
  Exporter exporter;
  Address block = allocator.Allocate(kBytes, {}).value();
  std::string ticket = exporter.Issue(block).value().Serialize();
};

struct ReceivingProcess {
  absl::StatusOr<Address> Open(const std::string& ticket) {
    return importer.Open(Ticket::Parse(ticket).value(), 0);
  }
  bool HoldsNothing() const {
    return driver.resources() == SimulatedResources();
  }

  SimulatedDriver driver;
  Importer importer{driver};
};

TEST(ProcessesTest, KilledSenderIsAnErrorAndLeavesNothingMapped) {
  Child sender([](const Mailbox& parent) {
    const SendingProcess process;
    parent.Put(process.ticket);
    parent.Get();
    ForkWorker(parent);
    parent.Put("forked");
    pause();
  });
  ReceivingProcess receiver;
  const std::string ticket = sender->Get();
  ASSERT_OK(receiver.importer.Close(receiver.Open(ticket).value()));
  sender->Put("fork");
  ASSERT_EQ(sender->Get(), "forked");
  ASSERT_FALSE(receiver.HoldsNothing());

  sender.Kill();
  EXPECT_TRUE(Eventually([&] { return receiver.HoldsNothing(); }));
  EXPECT_THAT(receiver.Open(ticket).status().message(),
              HasSubstr("must still be running"));
}

TEST(ProcessesTest, KilledReceiverHoldsNothingAndIsNotWaitedFor) {
  Child receiver([](const Mailbox& parent) {
    ReceivingProcess process;
    const std::string result = process.Open(parent.Get()).status().ToString();
    ForkWorker(parent);
    parent.Put(result);
    pause();
  });
  SendingProcess sender;
  receiver->Put(sender.ticket);
  ASSERT_EQ(receiver->Get(), "OK");
  ASSERT_THAT(sender.exporter.IsOpenElsewhere(sender.block),
              IsOkAndHolds(true));

  receiver.Kill();
  EXPECT_THAT(sender.exporter.IsOpenElsewhere(sender.block),
              IsOkAndHolds(false));
  ASSERT_OK(sender.allocator.Free(sender.block));
  ASSERT_OK(sender.allocator.EmptyCache(0));
  EXPECT_EQ(sender.driver.resources().device_bytes, 0);
}

TEST(ProcessesTest, StoppedReceiverDoesNotHangTheSenderAndCatchesUp) {
  const Child receiver([](const Mailbox& parent) {
    ReceivingProcess process;
    parent.Put(
        process.importer.Close(process.Open(parent.Get()).value()).ToString());
    parent.Put(Eventually([&] { return process.HoldsNothing(); }) ? "empty"
                                                                  : "pinned");
  });
  SendingProcess sender(std::chrono::milliseconds(10));
  ASSERT_GT(Ticket::Parse(sender.ticket)->pages.size(), 1);
  receiver->Put(sender.ticket);
  ASSERT_EQ(receiver->Get(), "OK");

  receiver.Signal(SIGSTOP, WUNTRACED);
  EXPECT_THAT(sender.exporter.IsOpenElsewhere(sender.block),
              IsOkAndHolds(true));
  ASSERT_OK(sender.allocator.Free(sender.block));
  ASSERT_OK(sender.allocator.EmptyCache(0));
  receiver.Signal(SIGCONT, WNOHANG);
  EXPECT_EQ(receiver->Get(), "empty");
}

// Runs `body` in a child that is the user `user`, and gives its verdict.
bool HoldsFor(uid_t user, const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) _exit(setuid(user) == 0 && body() ? 0 : 1);
  int status = 1;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST(ProcessesTest, BothEndsRefuseAnotherUser) {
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
