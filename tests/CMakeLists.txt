add_library(weightcast_fuzz_targets OBJECT fuzz/targets.cc)
target_include_directories(weightcast_fuzz_targets PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(weightcast_fuzz_targets PUBLIC weightcast::weightcast fmt::fmt)
if(WEIGHTCAST_SANITIZE MATCHES "fuzzer")
  add_executable(weightcast_fuzz fuzz/main.cc)
  target_link_options(weightcast_fuzz PRIVATE -fsanitize=fuzzer)
  target_link_libraries(weightcast_fuzz PRIVATE weightcast_fuzz_targets)
  return()
endif()
target_compile_options(weightcast_fuzz_targets PRIVATE -O0)
# These are built elsewhere, and named here so that the linter sees them.
add_library(weightcast_linted OBJECT EXCLUDE_FROM_ALL fuzz/main.cc ../examples/cpp/share_checkpoints.cc)
target_link_libraries(weightcast_linted PRIVATE weightcast_fuzz_targets)

find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cc)
add_executable(weightcast_tests ${unit_sources})
target_compile_definitions(weightcast_tests PRIVATE WEIGHTCAST_PROGRAM="$<TARGET_FILE:weightcast>"
                                                    WEIGHTCAST_TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
# Optimising the tests' own code would double the time that they take to build.
target_compile_options(weightcast_tests PRIVATE -O0)
target_include_directories(weightcast_tests SYSTEM PRIVATE ${PROTOZERO_HEADERS})
target_link_libraries(weightcast_tests
  PRIVATE weightcast_fuzz_targets GTest::gmock GTest::gtest_main rapidcheck)
add_dependencies(weightcast_tests weightcast)
weightcast_unify(weightcast_tests)

add_executable(weightcast_kernel_check codec/kernel_check.cc)
target_include_directories(weightcast_kernel_check PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(weightcast_kernel_check PRIVATE weightcast::weightcast)

add_executable(weightcast_soak_member soak/member.cc)
target_compile_options(weightcast_soak_member PRIVATE -O0)
target_link_libraries(weightcast_soak_member PRIVATE weightcast::weightcast nlohmann_json::nlohmann_json)

# Preloaded into the program by tests that need a disk or a network to misbehave.
add_library(weightcast_faults MODULE faults/faults.cc)
target_compile_options(weightcast_faults PRIVATE -fno-sanitize=all)
target_link_options(weightcast_faults PRIVATE -fno-sanitize=all)
target_link_libraries(weightcast_faults PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(weightcast_faults PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

file(GLOB_RECURSE sim_sources CONFIGURE_DEPENDS sim/*.cc)
add_executable(weightcast_sim ${sim_sources})
target_include_directories(weightcast_sim PRIVATE ${PROJECT_SOURCE_DIR}/src)
if(NOT WEIGHTCAST_SANITIZE)
  target_compile_options(weightcast_sim PRIVATE -O1)
endif()
target_link_libraries(weightcast_sim PRIVATE weightcast::weightcast fmt::fmt)
weightcast_unify(weightcast_sim)

add_library(weightcast_gpu_double MODULE gpu/double/device.cc gpu/double/nccl.cc)
target_include_directories(weightcast_gpu_double
  PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_options(weightcast_gpu_double PRIVATE -fno-sanitize=all)
target_link_options(weightcast_gpu_double PRIVATE -fno-sanitize=all)
set_target_properties(weightcast_gpu_double PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
weightcast_unify(weightcast_gpu_double)

# A test that consists in compiling, wherever NVIDIA's headers are installed.
find_path(CUDA_HEADERS cuda.h PATHS $ENV{CUDA_HOME} /usr/local/cuda PATH_SUFFIXES include)
find_path(NCCL_HEADERS nccl.h HINTS ${CUDA_HEADERS})
if(CUDA_HEADERS AND NCCL_HEADERS AND NOT WEIGHTCAST_SANITIZE)
  add_library(weightcast_gpu_declarations OBJECT gpu/declarations.cc)
  target_include_directories(weightcast_gpu_declarations
    PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(weightcast_gpu_declarations SYSTEM PRIVATE ${CUDA_HEADERS} ${NCCL_HEADERS})
endif()

if(NOT WEIGHTCAST_SANITIZE)
  file(GLOB yardstick_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/bench/native/*.cc)
  add_executable(weightcast_yardsticks ${yardstick_sources})
  target_include_directories(weightcast_yardsticks PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(weightcast_yardsticks PRIVATE weightcast::weightcast fmt::fmt)
  weightcast_unify(weightcast_yardsticks)
endif()
