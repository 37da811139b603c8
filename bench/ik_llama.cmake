# scripts/bench.sh has pip's build of ik-llama-cpp-python include this file.
# The source package lacks a script that its library `common` needs. Only the program llama-quantize uses that
# library, so both are left out. The engine itself is unchanged.
set(vendored "${PROJECT_SOURCE_DIR}/vendor/ik_llama.cpp")
file(WRITE "${vendored}/common/CMakeLists.txt" "")
file(WRITE "${vendored}/vendor/cpp-httplib/CMakeLists.txt" "")
# The package installs a program of this name.
file(WRITE "${vendored}/examples/quantize/absent.c" "int main(void) { return 1; }\n")
file(WRITE "${vendored}/examples/quantize/CMakeLists.txt" "add_executable(llama-quantize absent.c)\n")

set(CMAKE_INSTALL_RPATH "$ORIGIN") # where libllama.so finds libggml.so
