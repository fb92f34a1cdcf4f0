// Counts the stream waits that CUDA loses while another thread launches work on
// the waiting stream. It does not use blockyard. See docs/known-issues.md.
//
// Usage: lost_waits [SECONDS]

#include <cuda_runtime.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <thread>

namespace {

constexpr int kWriterCycles = 200'000;  // About a tenth of a millisecond.
constexpr int kKernelsInGraph = 4;
constexpr int kLaunchesInFlight = 16;

struct Tally {
  int waits;  // Whose event has completed.
  int lost;
};

void Check(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "lost_waits: %s\n", cudaGetErrorString(error));
  std::_Exit(EXIT_FAILURE);
}

__global__ void DoNothing() {}

__global__ void WriteSlowly(volatile Tally* tally, int wait) {
  const long long start = clock64();
  while (clock64() - start < kWriterCycles) {
  }
  tally->waits = wait;
}

__global__ void CountIfEarly(volatile Tally* tally, int wait) {
  if (tally->waits != wait) tally->lost = tally->lost + 1;
}

cudaStream_t NewStream() {
  cudaStream_t stream;
  Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

cudaGraphExec_t CaptureGraph() {
  const cudaStream_t stream = NewStream();
  Check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int i = 0; i < kKernelsInGraph; ++i) DoNothing<<<1, 1, 0, stream>>>();
  cudaGraph_t graph;
  Check(cudaStreamEndCapture(stream, &graph));
  cudaGraphExec_t executable;
  Check(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  return executable;
}

// Has a reader wait for a slow writer, over and over, while another thread
// keeps calling `launch` on the reader's stream.
Tally CountLostWaits(std::chrono::duration<double> duration,
                     const std::function<void(cudaStream_t)>& launch) {
  const cudaStream_t writer = NewStream();
  const cudaStream_t reader = NewStream();
  cudaEvent_t written;
  Check(cudaEventCreateWithFlags(&written, cudaEventDisableTiming));
  Tally* on_device;
  Check(cudaMalloc(&on_device, sizeof(Tally)));
  Check(cudaMemset(on_device, 0, sizeof(Tally)));
  Check(cudaDeviceSynchronize());

  std::atomic<bool> is_over = false;
  std::thread launcher([&] {
    while (!is_over) {
      for (int i = 0; i < kLaunchesInFlight; ++i) launch(reader);
      Check(cudaStreamSynchronize(reader));
    }
  });
  const auto end = std::chrono::steady_clock::now() + duration;
  for (int wait = 1; std::chrono::steady_clock::now() < end; ++wait) {
    WriteSlowly<<<1, 1, 0, writer>>>(on_device, wait);
    Check(cudaEventRecord(written, writer));
    Check(cudaStreamWaitEvent(reader, written));
    CountIfEarly<<<1, 1, 0, reader>>>(on_device, wait);
    Check(cudaStreamSynchronize(reader));
    Check(cudaStreamSynchronize(writer));
  }
  is_over = true;
  launcher.join();

  Tally tally;
  Check(cudaMemcpy(&tally, on_device, sizeof(Tally), cudaMemcpyDeviceToHost));
  return tally;
}

void Print(const char* launched, Tally tally) {
  std::printf("Beside launches of %s, %d of %d waits were lost.\n", launched,
              tally.lost, tally.waits);
  std::fflush(stdout);  // The next case can hang.
}

}  // namespace

int main(int argc, char** argv) {
  const std::chrono::duration<double> duration(argc > 1 ? std::atof(argv[1])
                                                        : 10);
  if (argc > 2 || !(duration.count() > 0)) {
    std::fputs("Usage: lost_waits [SECONDS]\n", stderr);
    return EXIT_FAILURE;
  }
  Print("kernels", CountLostWaits(duration, [](cudaStream_t stream) {
          DoNothing<<<1, 1, 0, stream>>>();
          Check(cudaGetLastError());
        }));
  const cudaGraphExec_t graph = CaptureGraph();
  Print("graphs", CountLostWaits(duration, [graph](cudaStream_t stream) {
          Check(cudaGraphLaunch(graph, stream));
        }));
}
