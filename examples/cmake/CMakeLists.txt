cmake_minimum_required(VERSION 3.16)
project(example CXX)

find_package(blockyard 0.2 REQUIRED)

add_executable(example main.cc)
target_compile_features(example PRIVATE cxx_std_17)
target_link_libraries(example PRIVATE blockyard::blockyard)
