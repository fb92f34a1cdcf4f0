// Runs out of memory on purpose, and prints the message that
// docs/troubleshooting.md explains.

#include <blockyard.h>
#include <stdio.h>

#include "check.h"

static const size_t kMiB = 1 << 20;

static void* take(size_t bytes, blockyard_pool pool) {
  void* block;
  check(blockyard_allocator_malloc(NULL, &block, bytes, 0, NULL, pool));
  return block;
}

int main(void) {
  check(blockyard_configure(NULL, "limit:6GiB"));
  check(blockyard_scope_push(NULL, "weights"));
  for (int i = 0; i < 12; ++i) take(256 * kMiB, BLOCKYARD_POOL_DEFAULT);
  check(blockyard_scope_pop(NULL));

  blockyard_pool_options options = {.struct_size = sizeof(options),
                                    .locked = 1};
  blockyard_pool locked;
  check(blockyard_pool_create(NULL, &locked, /*device=*/0, &options));
  check(blockyard_free(take(256 * kMiB, locked)));

  check(blockyard_scope_push(NULL, "activations"));
  void* scratch = take(1024 * kMiB, BLOCKYARD_POOL_DEFAULT);
  for (int i = 0; i < 16; ++i) take(100 * kMiB, BLOCKYARD_POOL_DEFAULT);
  check(blockyard_free(scratch));
  take(100 * kMiB, BLOCKYARD_POOL_DEFAULT);

  void* block;
  if (blockyard_malloc(&block, 1200 * kMiB, 0, NULL) == BLOCKYARD_OK) return 1;
  puts(blockyard_last_error());
  return 0;
}
