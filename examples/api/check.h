// How the examples deal with a failure.

#ifndef BLOCKYARD_EXAMPLES_API_CHECK_H_
#define BLOCKYARD_EXAMPLES_API_CHECK_H_

#include <blockyard.h>
#include <stdio.h>
#include <stdlib.h>

static inline void check(int code) {
  if (code == BLOCKYARD_OK) return;
  fprintf(stderr, "%s\n", blockyard_last_error());
  exit(1);
}

#endif  // BLOCKYARD_EXAMPLES_API_CHECK_H_
