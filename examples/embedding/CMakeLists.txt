# Builds against an installed fp8c. See docs/embedding.md.
cmake_minimum_required(VERSION 3.25)
project(embedding LANGUAGES C CXX)

find_package(fp8rt 0.1 REQUIRED)

add_executable(infer infer.c)
target_link_libraries(infer PRIVATE fp8rt::fp8rt)

add_executable(train train.cpp)
target_compile_features(train PRIVATE cxx_std_20)
target_link_libraries(train PRIVATE fp8rt::fp8rt)
