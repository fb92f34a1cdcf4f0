BLOCKYARD_0.2 {
  global:
    AsyncCopy*;
    CreateCudaStream;
    CudaProfiler*;
    DestroyCudaStream;
    Device*;
    Get*;
    Host*;
    WaitForCudaStream;
    asyncCopy*;
    device*;
    fmtError;
    waitForCudaStream;
  local:
    *;
};
