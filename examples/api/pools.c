// A pool whose memory stays in place, as a network card needs it to.

#include <blockyard.h>
#include <inttypes.h>
#include <stdio.h>

#include "check.h"

static void empty_cache_and_report(const char* when) {
  uint64_t reserved;
  check(blockyard_empty_cache(/*device=*/0));
  check(blockyard_stat(/*device=*/0, "reserved_bytes.all.current", &reserved));
  printf("%s: %" PRIu64 " MiB\n", when, reserved >> 20);
}

int main(void) {
  blockyard_pool_options options = {0};
  options.struct_size = sizeof(options);
  options.locked = 1;
  blockyard_pool pool;
  check(blockyard_pool_create(NULL, &pool, /*device=*/0, &options));

  void* block;
  check(blockyard_allocator_malloc(NULL, &block, 64 << 20, /*device=*/0,
                                   /*stream=*/NULL, pool));
  check(blockyard_free(block));
  empty_cache_and_report("locked");  // The pool keeps its 64 MiB.

  check(blockyard_pool_release(NULL, /*device=*/0, pool));
  empty_cache_and_report("released");  // Now they have gone.
  return 0;
}
