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

# Built wherever CUDA and NCCL are installed, and run by `make test-gpu`.
find_path(CUDA_HEADERS cuda_runtime_api.h PATHS $ENV{CUDA_HOME} /usr/local/cuda PATH_SUFFIXES include)
find_path(NCCL_HEADERS nccl.h HINTS ${CUDA_HEADERS})
find_library(CUDA_RUNTIME cudart HINTS ${CUDA_HEADERS}/../lib64)
find_library(NCCL_LIBRARY nccl HINTS ${NCCL_HEADERS}/../lib64 ${NCCL_HEADERS}/../lib)
if(CUDA_HEADERS AND NCCL_HEADERS AND CUDA_RUNTIME AND NCCL_LIBRARY AND NOT WEIGHTCAST_SANITIZE)
  add_executable(weightcast_nccl_check gpu/nccl_check.cc gpu/rank.cc)
  target_include_directories(weightcast_nccl_check SYSTEM PRIVATE ${CUDA_HEADERS} ${NCCL_HEADERS})
  target_link_libraries(weightcast_nccl_check PRIVATE ${CUDA_RUNTIME} ${NCCL_LIBRARY})
  weightcast_unify(weightcast_nccl_check)
endif()
