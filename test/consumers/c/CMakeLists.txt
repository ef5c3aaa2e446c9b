cmake_minimum_required(VERSION 3.25)
project(run_plan C)

find_package(cg REQUIRED)
add_executable(run_plan run_plan.c)
target_link_libraries(run_plan PRIVATE cg::runtime)
