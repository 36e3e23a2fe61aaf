// Stands in for libnvrtc: builds a kernel file with the C++ compiler, as a library that driver.cpp can load.
// A misaligned load, an index beyond an array, an overflow or a wild shift ends the process.
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>

namespace {

namespace fs = std::filesystem;

enum Status { SUCCESS = 0, INVALID_INPUT = 3, COMPILATION = 6 };

struct Program {
    fs::path folder;
    std::string name;

    std::string read(const char* file) const {
        std::ifstream stream(folder / file, std::ios::binary);
        return {std::istreambuf_iterator<char>(stream), {}};
    }

    Status size_of(const char* file, size_t* size) const {
        *size = read(file).size();
        return SUCCESS;
    }

    Status copy(const char* file, char* target) const {
        read(file).copy(target, std::string::npos);
        return SUCCESS;
    }
};

}  // namespace

extern "C" {

// No real version, so that neither takes the other's cached kernels.
Status nvrtcVersion(int* major, int* minor) {
    *major = 12;
    *minor = BUILD_NUMBER;
    return SUCCESS;
}

Status nvrtcGetNumSupportedArchs(int* count) {
    *count = 1;
    return SUCCESS;
}

Status nvrtcGetSupportedArchs(int* architectures) {
    *architectures = 80;
    return SUCCESS;
}

Status nvrtcCreateProgram(Program** program, const char* source, const char* name, int count, const char** headers,
                          const char** names) {
    std::string folder = fs::temp_directory_path() / "sconce-cuda-XXXXXX";
    if (!mkdtemp(folder.data())) return INVALID_INPUT;
    *program = new Program{folder, name};
    std::ofstream((*program)->folder / name) << source;
    for (int index = 0; index < count; ++index) std::ofstream((*program)->folder / names[index]) << headers[index];
    // The one beside this file is found instead.
    fs::remove((*program)->folder / "intrinsics.cuh");
    return SUCCESS;
}

Status nvrtcCompileProgram(const Program* program, int count, const char** options) {
    std::string command = "cd '" + program->folder.string() + "' && c++ -x c++ " + program->name +
                          " -std=c++17 -O1 -march=native -ffp-contract=off -fno-strict-aliasing -fno-gnu-unique"
                          " -fsanitize=alignment,bounds,shift,signed-integer-overflow,null -fno-sanitize-recover=all"
                          " -Wall -Wextra -Werror -Wno-unknown-pragmas -shared -fPIC -o image"
                          " -I'" SOURCE_FOLDER "' -L'" BUILD_FOLDER "' -lcuda";
    for (int index = 0; index < count; ++index) {
        if (std::string(options[index]).rfind("-D", 0) == 0) command += std::string(" ") + options[index];
    }
    return std::system((command + " 2>log").c_str()) == 0 ? SUCCESS : COMPILATION;
}

Status nvrtcGetProgramLogSize(const Program* program, size_t* size) { return program->size_of("log", size); }
Status nvrtcGetProgramLog(const Program* program, char* log) { return program->copy("log", log); }
Status nvrtcGetCUBINSize(const Program* program, size_t* size) { return program->size_of("image", size); }
Status nvrtcGetCUBIN(const Program* program, char* image) { return program->copy("image", image); }

Status nvrtcDestroyProgram(Program** program) {
    if (*program) fs::remove_all((*program)->folder);
    delete *program;
    return SUCCESS;
}

}  // extern "C"
