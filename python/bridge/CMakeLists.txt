# Python's stable ABI and PyTorch's stable C functions let one build serve all their versions.
add_library(cg_bridge MODULE Bridge.cpp)
set_target_properties(cg_bridge PROPERTIES PREFIX "" OUTPUT_NAME _bridge SUFFIX .abi3.so
                      INSTALL_RPATH "$ORIGIN/../lib")
target_compile_definitions(cg_bridge PRIVATE Py_LIMITED_API=0x030B0000 PY_SSIZE_T_CLEAN)
target_include_directories(cg_bridge SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
target_link_libraries(cg_bridge PRIVATE cg_runtime cg_runtime_headers ${CMAKE_DL_LIBS})
install(TARGETS cg_bridge LIBRARY DESTINATION _torch COMPONENT python EXCLUDE_FROM_ALL)
