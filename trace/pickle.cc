#include "trace/pickle.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "base/status_macros.h"
#include "trace/input_file.h"
#include "trace/plain_data.h"
#include "trace/read_limits.h"
#include "trace/text.h"

namespace blockyard::internal {
namespace {

// As Python's pickletools documents them.
enum class Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kPersistentId = 'P',
  kBinPersistentId = 'Q',
  kReduce = 'R',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kInstance = 'i',
  kLongBinGet = 'j',
  kObject = 'o',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProtocol = 0x80,
  kNewObject = 0x81,
  kExtension1 = 0x82,
  kExtension2 = 0x83,
  kExtension4 = 0x84,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kTrue = 0x88,
  kFalse = 0x89,
  kLong1 = 0x8A,
  kShortBinUnicode = 0x8C,
  kEmptySet = 0x8F,
  kAddItems = 0x90,
  kFrozenSet = 0x91,
  kNewObjectEx = 0x92,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

absl::Status Damaged(absl::string_view how) {
  return absl::InvalidArgumentError(
      absl::StrCat("the pickle is damaged: ", how));
}

uint64_t LittleEndian(absl::string_view bytes) {
  uint64_t value = 0;
  for (size_t i = bytes.size(); i-- > 0;) {
    value = value << 8 | static_cast<uint8_t>(bytes[i]);
  }
  return value;
}

// The pickle stack machine, without the instructions that make objects.
class PickleParser {
 public:
  using Value = PlainData::Value;
  using Containers = std::deque<std::vector<Value>>;

  // Adds the lists and dicts that it meets to `containers`.
  PickleParser(absl::string_view bytes, const ReadLimits& limits,
               Containers& containers)
      : size_(bytes.size()),
        limits_(limits),
        containers_(containers),
        rest_(bytes) {}

  // Gives the root.
  absl::StatusOr<Value> Run() {
    while (!stopped_) {
      const size_t offset = size_ - rest_.size();
      if (const absl::Status status = Step(); !status.ok()) {
        return At(absl::StrCat("byte ", offset), status);
      }
    }
    return stack_.back();
  }

 private:
  using Kind = PlainData::Kind;

  absl::Status Step() {
    BLOCKYARD_ASSIGN_OR_RETURN(const uint64_t code, TakeUnsigned(1));
    switch (static_cast<Opcode>(code)) {
      using enum Opcode;
      case kProtocol:
        return Take(1).status();
      case kFrame:
        return Take(8).status();
      case kStop:
        return Stop();
      case kNone:
        return Push({});
      case kBinFloat:
        BLOCKYARD_RETURN_IF_ERROR(Take(8).status());
        return Push({});
      case kTrue:
        return Push({.kind = Kind::kInteger, .number = 1});
      case kFalse:
        return Push({.kind = Kind::kInteger, .number = 0});
      case kBinInt1:
        return PushInteger(1, /*is_signed=*/false);
      case kBinInt2:
        return PushInteger(2, /*is_signed=*/false);
      case kBinInt:
        return PushInteger(4, /*is_signed=*/true);
      case kLong1: {
        BLOCKYARD_ASSIGN_OR_RETURN(const uint64_t width, TakeUnsigned(1));
        return PushInteger(width, /*is_signed=*/true);
      }
      case kShortBinUnicode:
      case kShortBinString:
      case kShortBinBytes:
        return PushText(1);
      case kBinUnicode:
      case kBinString:
      case kBinBytes:
        return PushText(4);
      case kMark:
        marks_.push_back(stack_.size());
        return CheckNesting(marks_.size());
      case kEmptyDict:
        return Collect(Kind::kDict, 0);
      case kEmptyList:
      case kEmptySet:
      case kEmptyTuple:
        return Collect(Kind::kList, 0);
      case kTuple1:
      case kTuple2:
      case kTuple3:
        return Collect(Kind::kList, code - static_cast<size_t>(kTuple1) + 1);
      case kTuple:
      case kFrozenSet:
        return Collect(Kind::kList, CountSinceMark());
      case kAppend:
        return Extend(Kind::kList, 1);
      case kAppends:
      case kAddItems:
        return Extend(Kind::kList, CountSinceMark());
      case kSetItem:
        return Extend(Kind::kDict, 2);
      case kSetItems:
        return Extend(Kind::kDict, CountSinceMark());
      case kMemoize:
        return Remember(memo_.size());
      case kBinPut:
        return Remember(TakeUnsigned(1));
      case kLongBinPut:
        return Remember(TakeUnsigned(4));
      case kBinGet:
        return Recall(TakeUnsigned(1));
      case kLongBinGet:
        return Recall(TakeUnsigned(4));
      case kGlobal:
      case kStackGlobal:
      case kInstance:
      case kObject:
      case kNewObject:
      case kNewObjectEx:
      case kReduce:
      case kBuild:
      case kExtension1:
      case kExtension2:
      case kExtension4:
      case kPersistentId:
      case kBinPersistentId:
        return absl::InvalidArgumentError(
            "refused: the pickle names a global, which could run code; a "
            "memory snapshot holds only plain data");
    }
    return Damaged(absl::StrCat("unknown instruction 0x",
                                absl::Hex(code, absl::kZeroPad2)));
  }

  absl::StatusOr<absl::string_view> Take(size_t count) {
    if (count > rest_.size()) return Damaged("it is cut short");
    const absl::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  absl::StatusOr<uint64_t> TakeUnsigned(size_t width) {
    BLOCKYARD_ASSIGN_OR_RETURN(const absl::string_view bytes, Take(width));
    return LittleEndian(bytes);
  }

  // One byte of pickle can make dozens in memory.
  absl::Status Charge(size_t bytes) {
    bytes_in_memory_ += bytes;
    if (bytes_in_memory_ <= limits_.data_bytes_in_memory) {
      return absl::OkStatus();
    }
    return OverLimit(limits_.data_bytes_in_memory, "bytes of unpickled data");
  }

  absl::Status CheckNesting(size_t depth) const {
    if (depth <= limits_.data_nesting) return absl::OkStatus();
    return OverLimit(limits_.data_nesting, "levels of nesting");
  }

  absl::Status Push(Value value) {
    // Picklers add to a list or dict in batches of 1000.
    constexpr size_t kMaxLooseValues = size_t{1} << 22;
    if (stack_.size() == kMaxLooseValues) {
      return OverLimit(kMaxLooseValues, "values outside any list");
    }
    stack_.push_back(value);
    return Charge(sizeof value);
  }

  absl::Status PushInteger(size_t width, bool is_signed) {
    BLOCKYARD_ASSIGN_OR_RETURN(absl::string_view bytes, Take(width));
    const bool negative = is_signed && width > 0 && (bytes.back() & 0x80) != 0;
    if (width == 9 && bytes.back() == 0) bytes.remove_suffix(1);
    if (bytes.size() > 8) return Push({});
    uint64_t number = LittleEndian(bytes);
    if (negative) number = -number & UINT64_MAX >> (64 - 8 * width);
    return Push(
        {.kind = Kind::kInteger, .negative = negative, .number = number});
  }

  absl::Status PushText(size_t length_width) {
    BLOCKYARD_ASSIGN_OR_RETURN(const uint64_t length,
                               TakeUnsigned(length_width));
    const size_t offset = size_ - rest_.size();
    BLOCKYARD_RETURN_IF_ERROR(Take(length).status());
    return Push({.kind = Kind::kText,
                 .length = static_cast<uint32_t>(length),
                 .number = offset});
  }

  // More than the stack holds if there is no such mark.
  size_t CountSinceMark() {
    if (marks_.empty() || marks_.back() > stack_.size()) return SIZE_MAX;
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  // Replaces the top `count` values with a new container of them.
  absl::Status Collect(Kind kind, size_t count) {
    const Value container{.kind = kind, .number = depths_.size()};
    containers_.emplace_back();
    depths_.push_back(1);
    BLOCKYARD_RETURN_IF_ERROR(Charge(2 * sizeof(std::vector<Value>)));
    BLOCKYARD_RETURN_IF_ERROR(MoveInto(container, count));
    return Push(container);
  }

  // Moves the top `count` values into the container below them.
  absl::Status Extend(Kind kind, size_t count) {
    if (count >= stack_.size() ||
        stack_[stack_.size() - count - 1].kind != kind ||
        (kind == Kind::kDict && count % 2 != 0)) {
      return Damaged("items have no list or dict to go in");
    }
    return MoveInto(stack_[stack_.size() - count - 1], count);
  }

  absl::Status MoveInto(Value container, size_t count) {
    if (count > stack_.size()) return Damaged("a tuple lacks items");
    const auto items = absl::MakeConstSpan(stack_).last(count);
    uint32_t& depth = depths_[container.number];
    for (const Value item : items) {
      if (item.kind == Kind::kList || item.kind == Kind::kDict) {
        depth = std::max(depth, depths_[item.number] + 1);
      }
    }
    std::vector<Value>& target = containers_[container.number];
    target.insert(target.end(), items.begin(), items.end());
    stack_.resize(stack_.size() - count);
    return CheckNesting(depth);
  }

  absl::Status Remember(const absl::StatusOr<uint64_t>& index) {
    BLOCKYARD_RETURN_IF_ERROR(index.status());
    // Picklers count up from 0 or 1; a leap would only waste memory.
    if (stack_.empty() || *index > memo_.size() + 1) {
      return Damaged("a bad memo entry");
    }
    memo_.resize(std::max(memo_.size(), *index + 1));
    memo_[*index] = stack_.back();
    return Charge(2 * sizeof(Value));
  }

  absl::Status Recall(const absl::StatusOr<uint64_t>& index) {
    BLOCKYARD_RETURN_IF_ERROR(index.status());
    if (*index >= memo_.size()) return Damaged("a reference to nothing");
    return Push(memo_[*index]);
  }

  absl::Status Stop() {
    if (stack_.size() != 1) return Damaged("it does not hold one value");
    stopped_ = true;
    return absl::OkStatus();
  }

  const size_t size_;
  const ReadLimits& limits_;
  Containers& containers_;
  absl::string_view rest_;
  std::vector<Value> stack_;
  std::vector<size_t> marks_;  // Heights of the stack.
  std::vector<Value> memo_;
  std::vector<uint32_t> depths_;  // By container.
  size_t bytes_in_memory_ = 0;
  bool stopped_ = false;
};

}  // namespace

absl::StatusOr<PlainData> ReadPickle(InputFile& file,
                                     const ReadLimits& limits) {
  PlainData data;
  while (!file.chunk().empty()) {
    absl::StrAppend(&data.texts, file.chunk());
    BLOCKYARD_RETURN_IF_ERROR(file.NextChunk());
  }
  BLOCKYARD_ASSIGN_OR_RETURN(
      data.root, PickleParser(data.texts, limits, data.containers).Run());
  return data;
}

}  // namespace blockyard::internal
