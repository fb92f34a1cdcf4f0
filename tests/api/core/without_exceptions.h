#ifndef BLOCKYARD_TESTS_API_CORE_WITHOUT_EXCEPTIONS_H_
#define BLOCKYARD_TESTS_API_CORE_WITHOUT_EXCEPTIONS_H_

#include <cstddef>

// Uses of the C++ API that are compiled with -fno-exceptions.
namespace blockyard {

// These two ask for `bytes` under a limit of 64 MiB.
size_t SizeOfBuffer(size_t bytes);
size_t SizeOfCheckedBuffer(size_t bytes);

using CheckFunction = void (*)(int);
CheckFunction CheckWithoutExceptions();

}  // namespace blockyard

#endif  // BLOCKYARD_TESTS_API_CORE_WITHOUT_EXCEPTIONS_H_
