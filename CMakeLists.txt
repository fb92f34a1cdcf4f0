# Builds the libraries for a project that uses add_subdirectory or FetchContent.
# Bazel is blockyard's own build; //tests/install:cmake_test keeps this in step.

cmake_minimum_required(VERSION 3.16)

file(STRINGS version.bzl version REGEX "^VERSION")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(blockyard VERSION ${version} LANGUAGES CXX)

option(BLOCKYARD_SYSTEM_LIBRARIES "Use the Abseil, nlohmann_json and zlib that CMake finds" OFF)

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 11)
  message(FATAL_ERROR "blockyard needs GCC 11 or later, not ${CMAKE_CXX_COMPILER_VERSION}. "
                      "${PROJECT_SOURCE_DIR}/third_party/fetch compiler gets one.")
endif()

# The parent's include folders may hold another Abseil.
set_directory_properties(PROPERTIES INCLUDE_DIRECTORIES "")

# Sets `variable` to the folder that one of third_party's scripts prints.
function(_blockyard_locate variable script)
  execute_process(COMMAND "${PROJECT_SOURCE_DIR}/third_party/${script}" ${ARGN}
                  OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "blockyard's third_party/${script} failed: ${status}")
  endif()
  set(${variable} "${folder}" PARENT_SCOPE)
endfunction()

# Defines blockyard::`name`, whose headers and exports.lds are in `folder`.
function(_blockyard_library name file folder)
  add_library(${file} SHARED ${ARGN})
  add_library(blockyard::${name} ALIAS ${file})
  set(exports "${PROJECT_SOURCE_DIR}/${folder}/exports.lds")
  set_target_properties(${file} PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS "${exports}" INSTALL_RPATH "$ORIGIN"
    CXX_STANDARD 20 CXX_EXTENSIONS OFF VISIBILITY_INLINES_HIDDEN ON)
  target_include_directories(${file} PRIVATE . INTERFACE ${folder})
  # With no build type, CMake would leave the allocator unoptimized.
  target_compile_options(${file} PRIVATE -fexceptions "$<$<CONFIG:>:-O2;-DNDEBUG>")
  target_link_options(${file} PRIVATE "LINKER:--version-script=${exports}")
endfunction()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}"
     allocator/*.cc api/*.cc base/*.cc driver/*.cc stats/*.cc stream/*.cc trace/*.cc transfer/*.cc)
list(FILTER sources EXCLUDE REGEX "^api/(aresdb|plugins|thc|torch)/|/(cuda|open)_kernels.cc$")

find_path(BLOCKYARD_HIP_HEADERS hip/hip_runtime_api.h
          HINTS ENV ROCM_PATH PATHS /opt/rocm PATH_SUFFIXES include)
if(BLOCKYARD_HIP_HEADERS)
  list(FILTER sources EXCLUDE REGEX "^driver/hip/without_hip")
else()
  list(FILTER sources EXCLUDE REGEX "^driver/hip/hip_")
endif()

_blockyard_library(blockyard blockyard api ${sources} api/torch/support.cc)
target_include_directories(blockyard INTERFACE api/cccl)
target_compile_definitions(blockyard PRIVATE BLOCKYARD_VERSION="${PROJECT_VERSION}")
target_link_options(blockyard PRIVATE LINKER:-Bsymbolic-functions LINKER:-z,nodelete)

if(BLOCKYARD_SYSTEM_LIBRARIES)
  if(NOT TARGET absl::statusor)
    find_package(absl REQUIRED)
    if(absl_VERSION AND absl_VERSION VERSION_LESS 20220623)
      message(FATAL_ERROR "blockyard needs Abseil 20220623 or later, not ${absl_VERSION}.")
    endif()
  endif()
  if(NOT TARGET nlohmann_json::nlohmann_json)
    find_package(nlohmann_json 3.11 REQUIRED)
  endif()
  find_package(ZLIB 1.2.11 REQUIRED)
  target_link_libraries(blockyard PRIVATE
    absl::btree absl::flat_hash_map absl::statusor absl::str_format absl::synchronization
    absl::time nlohmann_json::nlohmann_json ZLIB::ZLIB)
else()
  _blockyard_locate(libraries fetch libraries)
  file(GLOB archives "${libraries}/lib/libabsl_*.a" "${libraries}/lib/libz.a")
  target_include_directories(blockyard SYSTEM PRIVATE "${libraries}/include")
  target_link_libraries(blockyard PRIVATE -Wl,--start-group ${archives} -Wl,--end-group)
endif()
target_link_libraries(blockyard PRIVATE dl rt pthread)

# Only the drivers see these folders, which may hold other libraries' headers too.
_blockyard_locate(cuda cuda/find_cuda)
file(GLOB cuda_sources driver/cuda/*.cc)
set_source_files_properties(${cuda_sources} PROPERTIES COMPILE_OPTIONS "-isystem;${cuda}/include")
if(BLOCKYARD_HIP_HEADERS)
  file(GLOB hip_sources driver/hip/*.cc)
  set_source_files_properties(${hip_sources} PROPERTIES
    COMPILE_OPTIONS "-idirafter;${BLOCKYARD_HIP_HEADERS}" COMPILE_DEFINITIONS __HIP_PLATFORM_AMD__)
endif()

file(GLOB thc_sources CONFIGURE_DEPENDS api/thc/*.cc)
_blockyard_library(thc blockyard_thc api/thc ${thc_sources})
target_link_libraries(blockyard_thc PUBLIC blockyard)

file(GLOB aresdb_sources CONFIGURE_DEPENDS api/aresdb/*.cc)
_blockyard_library(aresdb blockyard_aresdb api/aresdb ${aresdb_sources})
target_link_libraries(blockyard_aresdb PUBLIC blockyard)
set_target_properties(blockyard_aresdb PROPERTIES OUTPUT_NAME mem)
