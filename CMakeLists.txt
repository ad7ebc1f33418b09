cmake_minimum_required(VERSION 3.22)
project(weightcast VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Puts files on every node of a cluster in the time of one copy")

option(WEIGHTCAST_TESTS "Build the tests" OFF)
option(WEIGHTCAST_WERROR "Treat warnings as errors" OFF)
set(WEIGHTCAST_SANITIZE "" CACHE STRING "A value for -fsanitize=")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Designated initializers leave fields out on purpose.
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 reports these in the standard library's own string and optional code.
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized)
endif()
if(WEIGHTCAST_WERROR)
  add_compile_options(-Werror)
endif()
if(WEIGHTCAST_SANITIZE)
  add_compile_options(-fsanitize=${WEIGHTCAST_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${WEIGHTCAST_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(Boost 1.74 CONFIG REQUIRED)
find_package(CLI11 REQUIRED)
find_package(CURL 7.68 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(PkgConfig REQUIRED)
find_package(pugixml REQUIRED)
pkg_check_modules(isal REQUIRED IMPORTED_TARGET libisal)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash>=0.8)

# Each folder is compiled, and linted, as one unit: most of the time goes into the headers that its
# files share. Names in anonymous namespaces must therefore be unique within a folder.
function(weightcast_unify target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

add_subdirectory(src)
if(WEIGHTCAST_TESTS)
  add_subdirectory(tests)
endif()
