BLOCKYARD_0.2 {
  global:
    THCCachingAllocator_*;
    THCStream_*;
    blockyard_thc_*;
  local:
    *;
};
