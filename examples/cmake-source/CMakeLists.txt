cmake_minimum_required(VERSION 3.16)
project(example CXX)

include(FetchContent)
# A checkout of blockyard. GIT_REPOSITORY and GIT_TAG do as well.
FetchContent_Declare(blockyard SOURCE_DIR "${CMAKE_CURRENT_SOURCE_DIR}/../..")
FetchContent_MakeAvailable(blockyard)

add_executable(example ../cmake/main.cc)
target_compile_features(example PRIVATE cxx_std_17)
target_link_libraries(example PRIVATE blockyard::blockyard)
