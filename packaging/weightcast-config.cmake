# The library is static, so a program that uses it links these too.
include(CMakeFindDependencyMacro)
find_dependency(fmt)
find_dependency(OpenSSL)
find_dependency(PkgConfig)
find_dependency(pugixml)
find_dependency(Threads)
pkg_check_modules(weightcast_isal REQUIRED QUIET IMPORTED_TARGET libisal)
pkg_check_modules(weightcast_xxhash REQUIRED QUIET IMPORTED_TARGET libxxhash)
pkg_check_modules(weightcast_zstd REQUIRED QUIET IMPORTED_TARGET libzstd)

include(${CMAKE_CURRENT_LIST_DIR}/weightcast-targets.cmake)
