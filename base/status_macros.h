#ifndef BLOCKYARD_BASE_STATUS_MACROS_H_
#define BLOCKYARD_BASE_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"

#define BLOCKYARD_RETURN_IF_ERROR(expression)                   \
  do {                                                          \
    if (absl::Status failure_ = (expression); !failure_.ok()) { \
      return failure_;                                          \
    }                                                           \
  } while (false)

#define BLOCKYARD_JOIN_INNER(a, b) a##b
#define BLOCKYARD_JOIN(a, b) BLOCKYARD_JOIN_INNER(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define BLOCKYARD_ASSIGN_OR_RETURN_INNER(result, target, expression) \
  auto result = (expression);                                        \
  if (!result.ok()) return std::move(result).status();               \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define BLOCKYARD_ASSIGN_OR_RETURN(target, expression)                        \
  BLOCKYARD_ASSIGN_OR_RETURN_INNER(BLOCKYARD_JOIN(result_, __LINE__), target, \
                                   expression)

#endif  // BLOCKYARD_BASE_STATUS_MACROS_H_
