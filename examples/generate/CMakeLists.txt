cmake_minimum_required(VERSION 3.20)
project(generate LANGUAGES CXX)

find_package(shoal 0.1 REQUIRED)

add_executable(generate generate.cpp)
target_link_libraries(generate PRIVATE shoal::shoal)
