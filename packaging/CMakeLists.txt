# What `cmake --install` and `make deb` put in place.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# Installs what the program prints when it is given `arguments`.
function(weightcast_install_output arguments folder name)
  set(file ${CMAKE_CURRENT_BINARY_DIR}/${name})
  add_custom_command(OUTPUT ${file} COMMAND weightcast ${arguments} > ${file} DEPENDS weightcast)
  target_sources(weightcast_shell_support PRIVATE ${file})
  install(FILES ${file} DESTINATION ${folder} COMPONENT program)
endfunction()

add_custom_target(weightcast_shell_support ALL)
weightcast_install_output("completion;bash" ${CMAKE_INSTALL_DATADIR}/bash-completion/completions weightcast)
weightcast_install_output("completion;zsh" ${CMAKE_INSTALL_DATADIR}/zsh/site-functions _weightcast)
weightcast_install_output(man-page ${CMAKE_INSTALL_MANDIR}/man1 weightcast.1)

# Under /usr, Debian's zsh looks in another folder.
install(CODE [[
  if(CMAKE_INSTALL_PREFIX MATCHES "/usr$" AND EXISTS /etc/debian_version)
    set(zsh $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/share/zsh)
    file(INSTALL ${zsh}/site-functions/_weightcast DESTINATION ${CMAKE_INSTALL_PREFIX}/share/zsh/vendor-completions)
    file(REMOVE ${zsh}/site-functions/_weightcast)
  endif()
]] COMPONENT program)

install(TARGETS weightcast COMPONENT program)
install(FILES weightcast-agent.service DESTINATION lib/systemd/system COMPONENT program)
install(FILES ../README.md ../CHANGELOG.md ../LICENSE TYPE DOC COMPONENT program)
install(DIRECTORY ../docs ../examples TYPE DOC COMPONENT program PATTERN __pycache__ EXCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/weightcast)
install(TARGETS weightcast_library EXPORT weightcast COMPONENT library)
install(DIRECTORY ../include/ TYPE INCLUDE COMPONENT library)
install(EXPORT weightcast NAMESPACE weightcast:: FILE weightcast-targets.cmake
        DESTINATION ${package_folder} COMPONENT library)
# A program that is written against one release builds with every later one.
write_basic_package_version_file(weightcast-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES weightcast-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/weightcast-config-version.cmake
        DESTINATION ${package_folder} COMPONENT library)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The weightcast authors")
set(CPACK_PACKAGE_DESCRIPTION "Every node receives, verifies, writes and serves at once.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_NAME weightcast)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_CONTROL_EXTRA
    ${CMAKE_CURRENT_SOURCE_DIR}/debian/postinst ${CMAKE_CURRENT_SOURCE_DIR}/debian/postrm
    ${CMAKE_CURRENT_SOURCE_DIR}/debian/prerm)
# What is loaded at run time, and so is unknown to dpkg-shlibdeps.
set(CPACK_DEBIAN_PROGRAM_PACKAGE_DEPENDS "ca-certificates, libcurl4")
set(CPACK_DEBIAN_PROGRAM_PACKAGE_RECOMMENDS "libfabric1, openssh-client")
set(CPACK_DEBIAN_LIBRARY_PACKAGE_NAME libweightcast-dev)
set(CPACK_DEBIAN_LIBRARY_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_LIBRARY_PACKAGE_DEPENDS
    "weightcast (= ${PROJECT_VERSION}), libfmt-dev, libisal-dev, libpugixml-dev, libssl-dev, libxxhash-dev, libzstd-dev, pkg-config")
include(CPack)
