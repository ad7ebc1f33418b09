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
