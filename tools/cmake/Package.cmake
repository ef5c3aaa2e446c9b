# The CMake package. The wheel holds `cg::runtime`, and `cmake --install` adds `cg::mlir`.

include(CMakePackageConfigHelpers)
set(package lib/cmake/cg)
write_basic_package_version_file(cgConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
configure_file(${CMAKE_CURRENT_LIST_DIR}/cgConfig.cmake.in cgConfig.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/cgConfig.cmake ${PROJECT_BINARY_DIR}/cgConfigVersion.cmake
        DESTINATION ${package})

foreach(name IN ITEMS runtime mlir)
  set_target_properties(cg_${name} PROPERTIES EXPORT_NAME ${name})
endforeach()

install(TARGETS cg_runtime EXPORT cgRuntime LIBRARY DESTINATION lib INCLUDES DESTINATION include)
install(FILES include/cg/Runtime/cg_runtime.h DESTINATION include/cg/Runtime)
install(EXPORT cgRuntime NAMESPACE cg:: DESTINATION ${package})

target_compile_features(cg_mlir INTERFACE cxx_std_20)
install(TARGETS cg_mlir EXPORT cgMlir ARCHIVE DESTINATION lib COMPONENT mlir INCLUDES DESTINATION include)
install(DIRECTORY include/cg ${PROJECT_BINARY_DIR}/include/cg DESTINATION include COMPONENT mlir
        FILES_MATCHING PATTERN *.h PATTERN *.h.inc PATTERN *.td PATTERN CMakeFiles EXCLUDE)
install(EXPORT cgMlir NAMESPACE cg:: DESTINATION ${package} COMPONENT mlir)
