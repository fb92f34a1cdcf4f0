// Captures a step that needs scratch memory in a CUDA graph, and launches it
// three times.

#include <blockyard.h>
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

#include "check.h"

enum { kBytes = 4 << 20 };

static void check_cuda(cudaError_t error) {
  if (error == cudaSuccess) return;
  fprintf(stderr, "CUDA error %d\n", (int)error);
  exit(1);
}

// The two copies stand for kernels.
static void step(void* output, const void* input, cudaStream_t stream,
                 blockyard_pool pool) {
  void* scratch;
  check(blockyard_allocator_malloc(NULL, &scratch, kBytes, 0, stream, pool));
  check_cuda(
      cudaMemcpyAsync(scratch, input, kBytes, cudaMemcpyDefault, stream));
  check_cuda(
      cudaMemcpyAsync(output, scratch, kBytes, cudaMemcpyDefault, stream));
  check(blockyard_free(scratch));
}

int main(void) {
  cudaStream_t stream;
  blockyard_pool pool;
  void* input;
  void* output;
  check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  check(blockyard_stream_declare(NULL, stream, /*device=*/0, /*flags=*/0));
  check(blockyard_pool_create(NULL, &pool, /*device=*/0, /*options=*/NULL));
  check(blockyard_malloc(&input, kBytes, /*device=*/0, stream));
  check(blockyard_malloc(&output, kBytes, /*device=*/0, stream));

  cudaGraph_t graph;
  check(blockyard_capture_begin(NULL, /*device=*/0));
  check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  step(output, input, stream, pool);
  check_cuda(cudaStreamEndCapture(stream, &graph));
  check(blockyard_capture_end(NULL, /*device=*/0));

  cudaGraphExec_t launchable;
  check_cuda(cudaGraphInstantiateWithFlags(&launchable, graph, 0));
  for (int value = 1; value <= 3; ++value) {
    char result = 0;
    check_cuda(cudaMemsetAsync(input, value, kBytes, stream));
    check_cuda(cudaGraphLaunch(launchable, stream));
    check_cuda(cudaMemcpyAsync(&result, output, 1, cudaMemcpyDefault, stream));
    check_cuda(cudaStreamSynchronize(stream));
    printf("launch %d gave %d\n", value, result);
  }

  check_cuda(cudaGraphExecDestroy(launchable));
  check_cuda(cudaGraphDestroy(graph));
  check(blockyard_pool_release(NULL, /*device=*/0, pool));
  check(blockyard_free(input));
  check(blockyard_free(output));
  check(blockyard_stream_retire(NULL, stream));
  check_cuda(cudaStreamDestroy(stream));
  return 0;
}
