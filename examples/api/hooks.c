// An observer, and a callback that makes room when memory runs out.

#include <blockyard.h>
#include <stdio.h>

#include "check.h"

static void log_memory(void* context, const blockyard_event* event) {
  if (event->kind == BLOCKYARD_EVENT_RESERVE)
    fprintf(context, "got %zu MiB\n", event->bytes >> 20);
  if (event->kind == BLOCKYARD_EVENT_RELEASE)
    fprintf(context, "gave back %zu MiB\n", event->bytes >> 20);
}

static int drop_spare(void* context, int device, size_t bytes, int attempt) {
  void** spare = (void**)context;
  if (*spare == NULL) return 0;  // There is nothing more to give.
  printf("attempt %d at %zu MiB on device %d\n", attempt, bytes >> 20, device);
  check(blockyard_free(*spare));
  *spare = NULL;
  return 1;  // Have the request tried again.
}

int main(void) {
  void* spare = NULL;
  check(blockyard_configure(NULL, "limit:64MiB"));
  check(blockyard_add_observer(NULL, log_memory, stdout));
  check(blockyard_add_oom_callback(NULL, drop_spare, (void*)&spare));

  void* block;
  check(blockyard_malloc(&spare, 64 << 20, /*device=*/0, /*stream=*/NULL));
  check(blockyard_malloc(&block, 32 << 20, /*device=*/0, /*stream=*/NULL));
  check(blockyard_free(block));
  check(blockyard_empty_cache(/*device=*/0));

  check(blockyard_remove_oom_callback(NULL, drop_spare, (void*)&spare));
  check(blockyard_remove_observer(NULL, log_memory, stdout));
  return 0;
}
