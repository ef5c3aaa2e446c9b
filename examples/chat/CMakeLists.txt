cmake_minimum_required(VERSION 3.25)
project(chat C)

find_package(cg REQUIRED)
add_executable(chat chat.c)
target_link_libraries(chat PRIVATE cg::runtime)
