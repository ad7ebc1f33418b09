find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB native_sources CONFIGURE_DEPENDS native/*.cc)
nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS ${native_sources})
foreach(library nanobind-static nanobind-static-abi3)
  if(TARGET ${library})
    target_compile_options(${library} PRIVATE -w)
  endif()
endforeach()
target_link_libraries(_native PRIVATE weightcast::weightcast)
# Its copy of Boost.Asio and the rest must not meet another module's, such as Ray's.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
weightcast_unify(_native)

if(SKBUILD)
  install(TARGETS _native DESTINATION weightcast)
  install(TARGETS weightcast DESTINATION weightcast/bin)
  # The licences of the libraries that are linked in, if any are.
  install(FILES ${WEIGHTCAST_NOTICES} DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
else()
  # The same package, made of links, for PYTHONPATH=build/python.
  set(package ${CMAKE_CURRENT_BINARY_DIR}/weightcast)
  set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  file(MAKE_DIRECTORY ${package}/bin)
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/weightcast ${package}/bin/weightcast SYMBOLIC)
  file(GLOB parts CONFIGURE_DEPENDS weightcast/*.py weightcast/ray)
  foreach(part IN LISTS parts)
    cmake_path(GET part FILENAME name)
    file(CREATE_LINK ${part} ${package}/${name} SYMBOLIC)
  endforeach()
endif()
