# With weightcast installed, copy this folder anywhere, and run:
#   cmake -B build && cmake --build build
cmake_minimum_required(VERSION 3.22)
project(share_checkpoints LANGUAGES CXX)

find_package(weightcast 0.1 REQUIRED)
add_executable(share_checkpoints share_checkpoints.cc)
target_link_libraries(share_checkpoints PRIVATE weightcast::weightcast)
