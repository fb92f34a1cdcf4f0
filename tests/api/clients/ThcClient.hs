-- Imports THC's six allocator functions by name and by address, as generated
-- Haskell bindings do, and checks each set in turn.
module Main (main) where

import Control.Monad (unless)
import Data.IORef
import Data.List (isInfixOf)
import Foreign
import Foreign.C
import System.Exit (die)

data THCStream

type Counter = CInt -> IO Word64
type GetBase = Ptr () -> Ptr CSize -> IO (Ptr ())
type Record = Ptr () -> Ptr THCStream -> IO ()
type Malloc = Ptr () -> Ptr (Ptr ()) -> CSize -> Ptr () -> IO CInt
type Free = Ptr () -> Ptr () -> IO CInt
type Handler = CString -> Ptr () -> IO ()

foreign import ccall "THCCachingAllocator_getBaseAllocation" c_getBase :: GetBase
foreign import ccall "THCCachingAllocator_recordStream" c_record :: Record
foreign import ccall "THCCachingAllocator_currentMemoryAllocated" c_allocated :: Counter
foreign import ccall "THCCachingAllocator_maxMemoryAllocated" c_maxAllocated :: Counter
foreign import ccall "THCCachingAllocator_currentMemoryCached" c_cached :: Counter
foreign import ccall "THCCachingAllocator_maxMemoryCached" c_maxCached :: Counter

foreign import ccall "&THCCachingAllocator_getBaseAllocation" p_getBase :: FunPtr GetBase
foreign import ccall "&THCCachingAllocator_recordStream" p_record :: FunPtr Record
foreign import ccall "&THCCachingAllocator_currentMemoryAllocated" p_allocated :: FunPtr Counter
foreign import ccall "&THCCachingAllocator_maxMemoryAllocated" p_maxAllocated :: FunPtr Counter
foreign import ccall "&THCCachingAllocator_currentMemoryCached" p_cached :: FunPtr Counter
foreign import ccall "&THCCachingAllocator_maxMemoryCached" p_maxCached :: FunPtr Counter

foreign import ccall "THCCachingAllocator_get" getTable :: IO (Ptr ())
foreign import ccall "THCCachingAllocator_emptyCache" emptyCache :: IO ()
foreign import ccall "THCStream_new" newStream :: CInt -> IO (Ptr THCStream)
foreign import ccall "THCStream_free" freeStream :: Ptr THCStream -> IO ()
foreign import ccall "blockyard_thc_set_error_handler" setHandler :: FunPtr Handler -> Ptr () -> IO ()

foreign import ccall "dynamic" callGetBase :: FunPtr GetBase -> GetBase
foreign import ccall "dynamic" callRecord :: FunPtr Record -> Record
foreign import ccall "dynamic" callCounter :: FunPtr Counter -> Counter
foreign import ccall "dynamic" callMalloc :: FunPtr Malloc -> Malloc
foreign import ccall "dynamic" callFree :: FunPtr Free -> Free
foreign import ccall "wrapper" wrapHandler :: Handler -> IO (FunPtr Handler)

data Thc = Thc
  { getBase :: GetBase
  , record :: Record
  , allocated, maxAllocated, cached, maxCached :: Counter
  }

byName, byAddress :: Thc
byName = Thc c_getBase c_record c_allocated c_maxAllocated c_cached c_maxCached
byAddress =
  Thc (callGetBase p_getBase) (callRecord p_record) (callCounter p_allocated)
    (callCounter p_maxAllocated) (callCounter p_cached) (callCounter p_maxCached)

expect :: (Eq a, Show a) => String -> a -> IO a -> IO ()
expect what wanted action = do
  got <- action
  unless (got == wanted) $ die (what ++ " is " ++ show got ++ ", not " ++ show wanted)

-- The offsets are those of THCDeviceAllocator's malloc, free and state.
deviceMalloc :: Word64 -> IO (Ptr ())
deviceMalloc size = alloca $ \out -> do
  table <- getTable
  call <- callMalloc <$> peekByteOff table 0
  state <- peekByteOff table 40
  expect "malloc" 0 (call state out (fromIntegral size) nullPtr)
  peek out

deviceFree :: Ptr () -> IO ()
deviceFree block = do
  table <- getTable
  call <- callFree <$> peekByteOff table 16
  state <- peekByteOff table 40
  expect "free" 0 (call state block)

-- `size` must pass every earlier peak, and fill a segment of its own.
exercise :: IORef [String] -> Thc -> Word64 -> IO ()
exercise errors thc size = do
  block <- deviceMalloc size
  expect "allocated" size (allocated thc 0)
  expect "cached" size (cached thc 0)
  alloca $ \out -> do
    expect "the base" block (getBase thc block out)
    expect "the segment's size" (fromIntegral size) (peek out)

  stream <- newStream 1
  let refcount = peekByteOff stream 12 :: IO CInt
  record thc block stream
  expect "the recorded stream's refcount" 2 refcount
  expect "an inner pointer's base" block (getBase thc (block `plusPtr` 512) nullPtr)
  expect "errors" [] (readIORef errors)
  expect "a foreign pointer's base" nullPtr (getBase thc (nullPtr `plusPtr` 512) nullPtr)
  expect "its error" [True] (map (isInfixOf "invalid device pointer") <$> readIORef errors)
  writeIORef errors []

  deviceFree block
  expect "the refcount after the free" 1 refcount
  freeStream stream
  expect "allocated after the free" 0 (allocated thc 0)
  expect "cached after the free" size (cached thc 0)
  emptyCache
  expect "cached after emptyCache" 0 (cached thc 0)
  expect "the most allocated" size (maxAllocated thc 0)
  expect "the most cached" size (maxCached thc 0)

main :: IO ()
main = do
  errors <- newIORef []
  handler <- wrapHandler $ \message _ -> peekCString message >>= modifyIORef errors . (:)
  setHandler handler nullPtr
  exercise errors byName (shiftL 32 20)
  exercise errors byAddress (shiftL 64 20)
  putStrLn "The Haskell client passed."
