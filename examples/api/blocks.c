// Blocks, streams and the cache.

#include <blockyard.h>
#include <inttypes.h>
#include <stdio.h>

#include "check.h"

static void use_one_stream(void* stream) {
  void* block;
  check(blockyard_malloc(&block, 64 << 20, /*device=*/0, stream));
  check(blockyard_memset_async(NULL, block, 0, 64 << 20, stream));
  check(blockyard_free(block));  // The fill may still be running.
}

static void use_aligned_block(void* stream) {
  void* block;
  size_t usable;
  check(blockyard_aligned_malloc(NULL, &block, 1000, /*alignment=*/4096,
                                 BLOCKYARD_CURRENT_DEVICE, stream,
                                 BLOCKYARD_POOL_DEFAULT));
  check(blockyard_get_usable_size(NULL, block, &usable));  // Gives 1024.
  check(blockyard_free(block));
  printf("usable: %zu\n", usable);
}

static void trim(void) {
  uint64_t reserved;
  check(blockyard_trim_cache(NULL, /*device=*/0, /*keep_bytes=*/32 << 20));
  check(blockyard_stat(/*device=*/0, "reserved_bytes.all.current", &reserved));
  printf("reserved: %" PRIu64 " MiB\n", reserved >> 20);
}

int main(void) {
  void* stream;
  check(blockyard_stream_create(&stream, /*device=*/0));
  use_one_stream(stream);
  use_aligned_block(stream);
  trim();
  check(blockyard_stream_destroy(stream));
  return 0;
}
