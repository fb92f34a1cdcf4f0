#include "benchmarks/isolation.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "base/status_macros.h"
#include "benchmarks/results.h"

namespace blockyard::benchmarks {
namespace {

using Reply = absl::StatusOr<std::string>;
using Call = std::function<Reply()>;

// A reply crosses the pipe as '+' or '-', its text and a zero byte.
[[noreturn]] void ServeCalls(absl::Span<const Call> calls, int pipe,
                             unsigned timeout_seconds) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const Call& call : calls) {
    alarm(timeout_seconds);
    const Reply reply = call();
    dprintf(
        pipe, "%c%s%c", reply.ok() ? '+' : '-',
        (reply.ok() ? *reply : std::string(reply.status().message())).c_str(),
        '\0');
    if (!reply.ok() && &call == calls.data()) break;
  }
  _exit(0);
}

absl::Status DescribeEnd(int wait_status, unsigned timeout_seconds) {
  if (!WIFSIGNALED(wait_status)) {
    return absl::InternalError(
        absl::StrCat("exited with code ", WEXITSTATUS(wait_status)));
  }
  if (WTERMSIG(wait_status) == SIGALRM) {
    return absl::DeadlineExceededError(
        absl::StrCat("ran past --timeout=", timeout_seconds));
  }
  return absl::InternalError(
      absl::StrCat("crashed with signal ", WTERMSIG(wait_status)));
}

// Makes the calls in one child, which stops if the first fails. If the child
// dies, the last reply says how. There is always at least one.
std::vector<Reply> CallInChild(absl::Span<const Call> calls,
                               unsigned timeout_seconds) {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) return {absl::ErrnoToStatus(errno, "pipe")};
  const pid_t child = fork();
  if (child == 0) ServeCalls(calls, ends[1], timeout_seconds);
  const absl::Status forked =
      child < 0 ? absl::ErrnoToStatus(errno, "fork") : absl::OkStatus();
  close(ends[1]);
  std::string text;
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0;
       (count = read(ends[0], buffer.data(), buffer.size())) > 0;) {
    text.append(buffer.data(), count);
  }
  close(ends[0]);
  if (!forked.ok()) return {forked};
  int wait_status = 0;
  waitpid(child, &wait_status, 0);

  std::vector<absl::string_view> messages = absl::StrSplit(text, '\0');
  messages.pop_back();  // What follows the last whole one.
  std::vector<Reply> replies;
  for (const absl::string_view message : messages) {
    const absl::string_view body = message.substr(1);
    replies.push_back(message[0] == '+' ? Reply(std::string(body))
                                        : absl::InternalError(body));
  }
  if (replies.empty() || (replies[0].ok() && replies.size() < calls.size())) {
    replies.emplace_back(DescribeEnd(wait_status, timeout_seconds));
  }
  return replies;
}

Reply RunAndEncode(const Task& task) {
  const absl::StatusOr<Metrics> metrics = task.run();
  if (absl::IsUnimplemented(metrics.status())) return "";
  BLOCKYARD_RETURN_IF_ERROR(metrics.status());
  std::string text;
  for (const auto& [name, value] : *metrics) {
    absl::StrAppendFormat(&text, "%s %.17g ", name, value);
  }
  return text;
}

Metrics Decode(absl::string_view text) {
  const std::vector<std::string> words = absl::StrSplit(text, ' ');
  Metrics metrics;
  for (size_t i = 0; i + 1 < words.size(); i += 2) {
    double value = 0;
    if (absl::SimpleAtod(words[i + 1], &value)) metrics[words[i]] = value;
  }
  return metrics;
}

}  // namespace

absl::StatusOr<std::string> CallIsolated(const Call& work,
                                         unsigned timeout_seconds) {
  return CallInChild({work}, timeout_seconds)[0];
}

absl::StatusOr<std::vector<Result>> RunIsolated(
    const std::string& allocator, const std::function<absl::Status()>& set_up,
    absl::Span<const Task> tasks, unsigned timeout_seconds) {
  std::vector<Result> results;
  results.reserve(tasks.size());
  for (const Task& task : tasks) {
    results.push_back({.section = task.section,
                       .name = task.name,
                       .allocator = allocator,
                       .error = "not run, after an earlier failure"});
  }
  for (size_t done = 0; done < tasks.size();) {
    std::vector<Call> calls = {[&]() -> Reply {
      BLOCKYARD_RETURN_IF_ERROR(set_up());
      return "";
    }};
    for (const Task& task : tasks.subspan(done)) {
      calls.emplace_back([&task] { return RunAndEncode(task); });
    }
    const std::vector<Reply> replies = CallInChild(calls, timeout_seconds);
    if (!replies[0].ok() && done == 0) return replies[0].status();
    for (const Reply& reply : absl::MakeConstSpan(replies).subspan(1)) {
      Result& result = results[done++];
      result.error = std::string(reply.status().message());
      if (reply.ok()) result.metrics = Decode(*reply);
    }
    if (!replies[0].ok() || absl::IsDeadlineExceeded(replies.back().status())) {
      break;
    }
  }
  return results;
}

}  // namespace blockyard::benchmarks
