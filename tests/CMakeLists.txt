find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cc)
add_executable(weightcast_tests ${unit_sources})
target_include_directories(weightcast_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(weightcast_tests PRIVATE WEIGHTCAST_PROGRAM="$<TARGET_FILE:weightcast>")
# Optimising the tests' own code would double the time that they take to build.
target_compile_options(weightcast_tests PRIVATE -O0)
target_link_libraries(weightcast_tests
  PRIVATE weightcast::weightcast fmt::fmt GTest::gmock GTest::gtest_main rapidcheck)
add_dependencies(weightcast_tests weightcast)
weightcast_unify(weightcast_tests)

# Preloaded into the program by tests that need a disk or a network to misbehave.
add_library(weightcast_faults MODULE faults/faults.cc)
target_compile_options(weightcast_faults PRIVATE -fno-sanitize=all)
target_link_options(weightcast_faults PRIVATE -fno-sanitize=all)
target_link_libraries(weightcast_faults PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(weightcast_faults PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

file(GLOB sim_sources CONFIGURE_DEPENDS sim/*.cc)
add_executable(weightcast_sim ${sim_sources})
target_include_directories(weightcast_sim PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(weightcast_sim PRIVATE -O2)
target_link_libraries(weightcast_sim PRIVATE weightcast::weightcast fmt::fmt)
weightcast_unify(weightcast_sim)

add_library(weightcast_gpu_double MODULE gpu/double/device.cc gpu/double/nccl.cc)
target_include_directories(weightcast_gpu_double PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(weightcast_gpu_double PRIVATE -fno-sanitize=all)
target_link_options(weightcast_gpu_double PRIVATE -fno-sanitize=all)
set_target_properties(weightcast_gpu_double PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
weightcast_unify(weightcast_gpu_double)

# A test that consists in compiling, wherever NVIDIA's headers are installed.
find_path(CUDA_HEADERS cuda.h PATHS $ENV{CUDA_HOME} /usr/local/cuda PATH_SUFFIXES include)
find_path(NCCL_HEADERS nccl.h HINTS ${CUDA_HEADERS})
if(CUDA_HEADERS AND NCCL_HEADERS AND NOT WEIGHTCAST_SANITIZE)
  add_library(weightcast_gpu_declarations OBJECT gpu/declarations.cc)
  target_include_directories(weightcast_gpu_declarations PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(weightcast_gpu_declarations SYSTEM PRIVATE ${CUDA_HEADERS} ${NCCL_HEADERS})
endif()

if(NOT WEIGHTCAST_SANITIZE)
  file(GLOB yardstick_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/bench/native/*.cc)
  add_executable(weightcast_yardsticks ${yardstick_sources})
  target_include_directories(weightcast_yardsticks PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(weightcast_yardsticks PRIVATE weightcast::weightcast fmt::fmt)
  weightcast_unify(weightcast_yardsticks)
endif()
