#ifndef BLOCKYARD_TRACE_PYTHON_STACKS_H_
#define BLOCKYARD_TRACE_PYTHON_STACKS_H_

#include <cstddef>
#include <memory>
#include <string>
#include <unordered_set>

#include "absl/base/thread_annotations.h"
#include "base/mutex.h"

namespace blockyard::internal {

// Names the place in a Python program that a thread has reached, such as
// "train.py:40 main > modeling_bert.py:512 forward > linear.py:134 forward".
// That is the program's own two innermost frames, and then the innermost of
// each installed package that they have called. Thread-safe.
//
// It runs no Python code, in which the program's signal handlers would run too.
class PythonStacks {
 public:
  static constexpr size_t kMaxNames = 65536;

  // Null if the process has no Python.
  static std::unique_ptr<PythonStacks> Find();

  struct Interpreter;
  explicit PythonStacks(std::unique_ptr<const Interpreter> python);
  ~PythonStacks();

  // Takes the interpreter's lock. The name lasts as long as this. Null if there
  // is no room for another name, or if Python is shutting down.
  const std::string* Current();

 private:
  const std::unique_ptr<const Interpreter> python_;
  Mutex mutex_;
  std::unordered_set<std::string> names_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRACE_PYTHON_STACKS_H_
