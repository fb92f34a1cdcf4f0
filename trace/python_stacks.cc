#include "trace/python_stacks.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "base/mutex.h"

namespace blockyard::internal {

// The functions of CPython that are needed. They are looked up, so that the
// library also loads into a process that has none. Objects are void*.
struct PythonStacks::Interpreter {
  template <typename Function>
  Function* Load(const char* name) {
    void* const found = dlsym(RTLD_DEFAULT, name);
    is_whole = is_whole && found != nullptr;
    return reinterpret_cast<Function*>(found);
  }

  bool is_whole = true;
  int (*is_running)() = Load<int()>("Py_IsInitialized");
  void* (*this_thread)() = Load<void*()>("PyGILState_GetThisThreadState");
  int (*lock)() = Load<int()>("PyGILState_Ensure");
  void (*unlock)(int) = Load<void(int)>("PyGILState_Release");
  void (*take_error)(void**, void**, void**) =
      Load<void(void**, void**, void**)>("PyErr_Fetch");
  void (*set_error)(void*, void*,
                    void*) = Load<void(void*, void*, void*)>("PyErr_Restore");
  void* (*top_frame)(void*) = Load<void*(void*)>("PyThreadState_GetFrame");
  void* (*caller_of)(void*) = Load<void*(void*)>("PyFrame_GetBack");
  void* (*code_of)(void*) = Load<void*(void*)>("PyFrame_GetCode");
  int (*line_of)(void*) = Load<int(void*)>("PyFrame_GetLineNumber");
  void* (*attribute)(void*, const char*) =
      Load<void*(void*, const char*)>("PyObject_GetAttrString");
  void* (*encode)(void*) = Load<void*(void*)>("PyUnicode_EncodeFSDefault");
  char* (*bytes_of)(void*) = Load<char*(void*)>("PyBytes_AsString");
  void (*release)(void*) = Load<void(void*)>("Py_DecRef");
};

namespace {

using Interpreter = PythonStacks::Interpreter;
using Object = std::unique_ptr<void, void (*)(void*)>;

constexpr size_t kOwnFrames = 2;
constexpr size_t kPackageFrames = 3;
// Of a file's name or a function's. A whole name then fits in a scope's.
constexpr size_t kMaxPartBytes = 80;

std::string Attribute(const Interpreter& python, void* code, const char* name) {
  const Object text(python.attribute(code, name), python.release);
  const Object bytes(text ? python.encode(text.get()) : nullptr,
                     python.release);
  if (bytes != nullptr) return python.bytes_of(bytes.get());
  python.set_error(nullptr, nullptr, nullptr);
  return "?";
}

// The installed package that has `file`. Empty for the program's own files, and
// nothing for Python's.
std::optional<std::string_view> PackageOf(std::string_view file) {
  constexpr std::string_view kInstalled = "-packages/";
  if (const size_t at = file.rfind(kInstalled); at != std::string_view::npos) {
    file.remove_prefix(at + kInstalled.size());
    return file.substr(0, file.find('/'));
  }
  if (file.starts_with("<frozen ") ||
      file.find("/lib/python3") != std::string_view::npos ||
      file.find("/lib64/python3") != std::string_view::npos) {
    return std::nullopt;
  }
  return "";
}

// Requires the interpreter's lock.
std::string DescribeFrames(const Interpreter& python, void* thread) {
  std::string name;
  std::vector<std::string> packages;
  size_t own_frames = 0;
  for (Object frame(python.top_frame(thread), python.release);
       frame != nullptr && own_frames < kOwnFrames;
       frame.reset(python.caller_of(frame.get()))) {
    const Object code(python.code_of(frame.get()), python.release);
    const std::string file = Attribute(python, code.get(), "co_filename");
    const std::optional<std::string_view> package = PackageOf(file);
    if (!package.has_value()) continue;
    if (package->empty()) {
      ++own_frames;
    } else if (own_frames == 0 && packages.size() < kPackageFrames &&
               std::ranges::count(packages, *package) == 0) {
      packages.emplace_back(*package);
    } else {
      continue;
    }
    name.insert(
        0,
        file.substr(file.rfind('/') + 1, kMaxPartBytes) + ":" +
            std::to_string(python.line_of(frame.get())) + " " +
            Attribute(python, code.get(), "co_name").substr(0, kMaxPartBytes) +
            (name.empty() ? "" : " > "));
  }
  return name;
}

std::string DescribeThisThread(const Interpreter& python) {
  void* const thread = python.this_thread();
  if (thread == nullptr) return "";
  const int state = python.lock();
  // The program may be handling an exception, which must outlast this.
  void* type = nullptr;
  void* value = nullptr;
  void* traceback = nullptr;
  python.take_error(&type, &value, &traceback);
  const absl::Cleanup restore = [&] {
    python.set_error(type, value, traceback);
    python.unlock(state);
  };
  return DescribeFrames(python, thread);
}

}  // namespace

std::unique_ptr<PythonStacks> PythonStacks::Find() {
  auto python = std::make_unique<const Interpreter>();
  if (!python->is_whole) return nullptr;
  return std::make_unique<PythonStacks>(std::move(python));
}

PythonStacks::PythonStacks(std::unique_ptr<const Interpreter> python)
    : python_(std::move(python)) {}

PythonStacks::~PythonStacks() = default;

const std::string* PythonStacks::Current() {
  if (python_->is_running() == 0) return nullptr;
  try {
    std::string name = DescribeThisThread(*python_);
    if (name.empty()) name = "outside Python, as in a backward pass";
    const ScopedLock lock(mutex_);
    if (names_.size() == kMaxNames && !names_.contains(name)) return nullptr;
    return &*names_.insert(std::move(name)).first;
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

}  // namespace blockyard::internal
