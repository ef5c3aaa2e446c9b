cmake_minimum_required(VERSION 3.25)
project(my_opt C CXX)

find_package(cg REQUIRED COMPONENTS mlir)
add_executable(my-opt my-opt.cpp)
target_link_libraries(my-opt PRIVATE cg::mlir)
