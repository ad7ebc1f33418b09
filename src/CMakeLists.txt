file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS *.cc)
file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cc)
list(REMOVE_ITEM library_sources ${cli_sources})

add_library(weightcast_library STATIC ${library_sources})
add_library(weightcast::weightcast ALIAS weightcast_library)
set_target_properties(weightcast_library PROPERTIES OUTPUT_NAME weightcast EXPORT_NAME weightcast)
target_compile_features(weightcast_library PUBLIC cxx_std_20)
target_include_directories(weightcast_library
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include> PRIVATE .)
target_link_libraries(weightcast_library
  PRIVATE $<BUILD_INTERFACE:Boost::headers> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>
          fmt::fmt OpenSSL::Crypto OpenSSL::SSL PkgConfig::weightcast_isal
          PkgConfig::weightcast_xxhash PkgConfig::weightcast_zstd pugixml::pugixml Threads::Threads)
# libcurl and libfabric are loaded at run time.
target_include_directories(weightcast_library SYSTEM
  PRIVATE ${CURL_INCLUDE_DIRS} ${HIGHWAY_HEADERS} ${libfabric_INCLUDE_DIRS} ${PROTOZERO_HEADERS})
target_link_libraries(weightcast_library PRIVATE ${CMAKE_DL_LIBS})
if(WEIGHTCAST_LINK_CURL)
  target_link_libraries(weightcast_library PRIVATE CURL::libcurl)
  target_compile_definitions(weightcast_library PRIVATE WEIGHTCAST_LINK_CURL)
endif()
target_compile_definitions(weightcast_library PRIVATE WEIGHTCAST_VERSION="${PROJECT_VERSION}")
weightcast_unify(weightcast_library)
# It needs the kernel's <linux/tcp.h>, which clashes with the C library's.
set_source_files_properties(transport/tcp/congestion.cc PROPERTIES UNITY_GROUP congestion)
# Highway has it include itself. Unoptimised, each of its operations would be a call, and below -O3
# the loops of codec/steps.h are not vectorised.
set_source_files_properties(codec/simd_kernels.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                                                             COMPILE_OPTIONS -O3)

# Only some builds of xxHash can choose AVX2 or AVX-512 at run time.
include(CheckCXXSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::weightcast_xxhash)
check_cxx_symbol_exists(XXH3_128bits_dispatch xxh_x86dispatch.h WEIGHTCAST_XXHASH_DISPATCH)
if(WEIGHTCAST_XXHASH_DISPATCH)
  target_compile_definitions(weightcast_library PRIVATE WEIGHTCAST_XXHASH_DISPATCH)
endif()

# The program is not given src/ as an include path, so it can use nothing but the public headers.
add_executable(weightcast ${cli_sources})
target_link_libraries(weightcast
  PRIVATE weightcast::weightcast CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
weightcast_unify(weightcast)
