// hipRTC, by way of g++.

#include <dlfcn.h>
#include <hip/hiprtc.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

namespace fs = std::filesystem;

struct _hiprtcProgram {
    std::string source, log, code;
};

namespace {

std::string read(const fs::path &file) {
    std::ostringstream text;
    text << std::ifstream(file, std::ios::binary).rdbuf();
    return text.str();
}

fs::path own_folder() {
    Dl_info library;
    dladdr(reinterpret_cast<void *>(own_folder), &library);
    return fs::path(library.dli_fname).parent_path();
}

std::string quoted(const fs::path &path) {
    std::string text = "'";
    for (char letter : path.string()) text += letter == '\'' ? "'\\''" : std::string(1, letter);
    return text + "'";
}

const bool sort_crashes = std::getenv("HIP_STAND_IN_SORT_CRASHES_COMPILER");

}  // namespace

// The product keys its kernel cache by this, so each build of the stand-in has a number of its own.
hiprtcResult hiprtcVersion(int *major, int *minor) {
    *major = sort_crashes;
    *minor = BUILD_NUMBER;
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcCreateProgram(hiprtcProgram *program, const char *source, const char *, int, const char **,
                                 const char **) {
    *program = new _hiprtcProgram{source, {}, {}};
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int count, const char **options) {
    if (count < 1 || !std::string(options[0]).starts_with("--offload-arch=gfx90a")) return HIPRTC_ERROR_INVALID_OPTION;
    if (sort_crashes && program->source.find("sort_tiles") != std::string::npos) std::abort();
    std::string name = fs::temp_directory_path() / "hip-stand-in-XXXXXX";
    if (!mkdtemp(name.data())) return HIPRTC_ERROR_INTERNAL_ERROR;
    fs::path folder = name;
    std::ofstream(folder / "source.cpp") << program->source;
    std::string command = "bash " + quoted(own_folder() / "compile.sh") + " " + quoted(folder);
    int status = std::system((command + " >" + quoted(folder / "log") + " 2>&1").c_str());
    program->log = read(folder / "log");
    program->code = read(folder / "code");
    fs::remove_all(folder);
    return status == 0 ? HIPRTC_SUCCESS : HIPRTC_ERROR_COMPILATION;
}

hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram program, size_t *size) {
    *size = program->log.size();
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcGetProgramLog(hiprtcProgram program, char *log) {
    program->log.copy(log, program->log.size());
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, size_t *size) {
    *size = program->code.size();
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcGetCode(hiprtcProgram program, char *code) {
    program->code.copy(code, program->code.size());
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcDestroyProgram(hiprtcProgram *program) {
    delete *program;
    *program = nullptr;
    return HIPRTC_SUCCESS;
}
