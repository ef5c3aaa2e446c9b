# The files that cg-translate copies into an emitted project, in parts that it takes as needed.
set(share ${PROJECT_BINARY_DIR}/share/cg)
set(runtime ${PROJECT_SOURCE_DIR}/lib/Runtime)
set(library ${runtime}/CUDA/Library)
file(GLOB project_files CONFIGURE_DEPENDS Project/*)
foreach(file IN LISTS project_files)
  cmake_path(GET file FILENAME name)
  configure_file(${file} ${share}/project/${name} COPYONLY)
endforeach()
file(GLOB graph_files CONFIGURE_DEPENDS RELATIVE ${runtime} ${runtime}/CUDA/Graph/*)
foreach(file IN LISTS graph_files ITEMS Core/Error.h Core/Symbols.h Core/Symbols.cpp CUDA/Library/Call.h)
  configure_file(${runtime}/${file} ${share}/project/runtime/${file} COPYONLY)
endforeach()
configure_file(${PROJECT_SOURCE_DIR}/include/cg/Runtime/cg_runtime.h
               ${share}/project/runtime/cg/Runtime/cg_runtime.h COPYONLY)
configure_file(${library}/Cublas.cpp ${share}/cublas/Cublas.cpp COPYONLY)
configure_file(${library}/Cudnn.cpp ${share}/cudnn/Cudnn.cpp COPYONLY)

# cudnn-frontend is header-only, and each header carries its MIT licence.
file(GLOB frontend_files ${CG_CUDNN_FRONTEND_ROOT}/include/cudnn_frontend*
     ${CG_CUDNN_FRONTEND_ROOT}/include/cudnn_backend_base.h)
file(COPY ${frontend_files} DESTINATION ${share}/cudnn/cudnn-frontend/include PATTERN thirdparty EXCLUDE)
install(DIRECTORY ${share} DESTINATION share)

# Never built. It gives clang-tidy the flags for these sources.
list(FILTER project_files INCLUDE REGEX [.]cpp$)
add_library(cg_emitted_project OBJECT EXCLUDE_FROM_ALL ${project_files}
            ${PROJECT_SOURCE_DIR}/test/programs/moving_tensors.cpp)
target_include_directories(cg_emitted_project PRIVATE Project ${share}/project/runtime)
target_include_directories(cg_emitted_project SYSTEM PRIVATE ${CG_CUDA_ROOT}/include)
