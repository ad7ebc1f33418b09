# A CMake toolchain for what `make release` builds: binaries that need only glibc 2.28.
# WEIGHTCAST_SYSROOT, in the environment, is the folder that scripts/build-sysroot has made.
set(compiler $ENV{WEIGHTCAST_SYSROOT}/compiler)
set(CMAKE_C_COMPILER ${compiler}/bin/x86_64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${compiler}/bin/x86_64-conda-linux-gnu-g++)
set(CMAKE_SYSROOT ${compiler}/x86_64-conda-linux-gnu/sysroot)
set(CMAKE_LIBRARY_ARCHITECTURE x86_64-linux-gnu)

set(libraries ${CMAKE_SYSROOT}/usr/lib/x86_64-linux-gnu)
set(CMAKE_PREFIX_PATH ${CMAKE_SYSROOT}/usr)
set(CMAKE_LIBRARY_PATH ${libraries})
set(ENV{PKG_CONFIG_LIBDIR} ${libraries}/pkgconfig)
set(PKG_CONFIG_ARGN --define-variable=prefix=${CMAKE_SYSROOT}/usr)
set(OPENSSL_USE_STATIC_LIBS ON)
set(WEIGHTCAST_LINK_CURL ON CACHE BOOL "")
foreach(kind EXE MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-static-libstdc++ -static-libgcc -pthread")
endforeach()
