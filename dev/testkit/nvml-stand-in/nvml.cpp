// A stand-in for libnvidia-ml that answers from a table. It is compiled against NVIDIA's own nvml.h,
// which holds every signature, struct and version to the real ones.
//
// The table is the file `nvml-answers` under FARM_SYSTEM_ROOT, and is read again when it changes:
//
//     GPU CALL ARGUMENT... = STATUS VALUE...
//
// GPU is `-` for a call of the library's own. The status `hang` blocks for ever, and a value such as
// `50/s` rises at that rate. A call that has no line is not supported.

#include <nvml.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <vector>

namespace {

std::string look_up(const std::string &key) {
    static std::mutex lock;
    static std::map<std::string, std::string> table;
    static std::pair<long, long> version;
    std::lock_guard locked(lock);
    std::string path = std::string(std::getenv("FARM_SYSTEM_ROOT")) + "/nvml-answers";
    struct stat file {};
    stat(path.c_str(), &file);
    if (std::pair<long, long> now{file.st_ino, file.st_mtim.tv_nsec}; now != version) {
        version = now;
        table.clear();
        std::ifstream lines(path);
        for (std::string line; std::getline(lines, line);) {
            size_t equals = line.find(" = ");
            if (equals != std::string::npos) table[line.substr(0, equals)] = line.substr(equals + 3);
        }
    }
    auto found = table.find(key);
    return found == table.end() ? std::to_string(NVML_ERROR_NOT_SUPPORTED) : found->second;
}

class Answer {
    std::istringstream values;

  public:
    nvmlReturn_t status;

    // A handle is its GPU's number and one, and none stands for the library.
    Answer(nvmlDevice_t device, const char *call, std::vector<unsigned> arguments = {}) {
        long handle = reinterpret_cast<long>(device);
        std::string key = (handle ? std::to_string(handle - 1) : "-") + " " + call, word;
        for (unsigned argument : arguments) key += " " + std::to_string(argument);
        values.str(look_up(key));
        values >> word;
        while (word == "hang") pause();
        status = nvmlReturn_t(std::stoi(word));
    }

    bool next(double &value) {
        std::string word;
        if (!(values >> word)) return false;
        std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
        value = std::stod(word) * (word.ends_with("/s") ? now.count() : 1);
        return true;
    }

    template <class... T> nvmlReturn_t into(T *...places) {
        double value;
        if (status == NVML_SUCCESS) ((*places = T(next(value) ? (long long)value : 0)), ...);
        return status;
    }

    nvmlReturn_t text(char *place, unsigned room) {
        std::string rest;
        std::getline(values >> std::ws, rest);
        if (status == NVML_SUCCESS && rest.size() >= room) return NVML_ERROR_INSUFFICIENT_SIZE;
        if (status == NVML_SUCCESS) std::snprintf(place, room, "%s", rest.c_str());
        return status;
    }
};

nvmlReturn_t processes(Answer answer, unsigned *count, nvmlProcessInfo_t *list) {
    unsigned room = *count;
    *count = 0;
    for (double pid; answer.next(pid); ++*count) {
        if (*count < room) list[*count].pid = pid;
    }
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : answer.status;
}

}  // namespace

#define TEXT(call) \
    nvmlReturn_t call(nvmlDevice_t gpu, char *text, unsigned room) { return Answer(gpu, #call).text(text, room); }
#define VALUE(call, Value) \
    nvmlReturn_t call(nvmlDevice_t gpu, Value *value) { return Answer(gpu, #call).into(value); }
#define VALUE_OF(call, Argument, Value)                                    \
    nvmlReturn_t call(nvmlDevice_t gpu, Argument argument, Value *value) { \
        return Answer(gpu, #call, {argument}).into(value);                 \
    }
#define PAIR(call, Value) \
    nvmlReturn_t call(nvmlDevice_t gpu, Value *now, Value *next) { return Answer(gpu, #call).into(now, next); }
#define STRUCT(call, Struct, ...) \
    nvmlReturn_t call(nvmlDevice_t gpu, Struct *it) { return Answer(gpu, #call).into(__VA_ARGS__); }
#define VERSIONED(call, Struct, known, ...)                                       \
    nvmlReturn_t call(nvmlDevice_t gpu, Struct *it) {                             \
        if (it->version != known) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;    \
        return Answer(gpu, #call).into(__VA_ARGS__);                              \
    }

nvmlReturn_t nvmlInit_v2() { return Answer(nullptr, __func__).status; }
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) { return Answer(nullptr, __func__).into(count); }
nvmlReturn_t nvmlSystemGetDriverVersion(char *text, unsigned room) { return Answer(nullptr, __func__).text(text, room); }
nvmlReturn_t nvmlDeviceValidateInforom(nvmlDevice_t gpu) { return Answer(gpu, __func__).status; }

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *gpu) {
    *gpu = reinterpret_cast<nvmlDevice_t>(index + 1L);
    return Answer(*gpu, __func__).status;
}

TEXT(nvmlDeviceGetUUID)
TEXT(nvmlDeviceGetName)
TEXT(nvmlDeviceGetSerial)
TEXT(nvmlDeviceGetVbiosVersion)

VALUE(nvmlDeviceGetMinorNumber, unsigned)
VALUE(nvmlDeviceGetNumaNodeId, unsigned)
VALUE(nvmlDeviceGetVirtualizationMode, nvmlGpuVirtualizationMode_t)
VALUE(nvmlDeviceGetPersistenceMode, nvmlEnableState_t)
VALUE(nvmlDeviceGetPowerUsage, unsigned)
VALUE(nvmlDeviceGetEnforcedPowerLimit, unsigned)
VALUE(nvmlDeviceGetPowerManagementDefaultLimit, unsigned)
VALUE(nvmlDeviceGetCurrentClocksEventReasons, unsigned long long)
VALUE(nvmlDeviceGetCurrentClocksThrottleReasons, unsigned long long)
VALUE(nvmlDeviceGetMemoryBusWidth, unsigned)
VALUE(nvmlDeviceGetRetiredPagesPendingStatus, nvmlEnableState_t)
VALUE(nvmlDeviceGetCurrPcieLinkGeneration, unsigned)
VALUE(nvmlDeviceGetCurrPcieLinkWidth, unsigned)
VALUE(nvmlDeviceGetMaxPcieLinkGeneration, unsigned)
VALUE(nvmlDeviceGetMaxPcieLinkWidth, unsigned)
VALUE(nvmlDeviceGetPcieReplayCounter, unsigned)

VALUE_OF(nvmlDeviceGetTemperature, nvmlTemperatureSensors_t, unsigned)
VALUE_OF(nvmlDeviceGetTemperatureThreshold, nvmlTemperatureThresholds_t, unsigned)
VALUE_OF(nvmlDeviceGetClockInfo, nvmlClockType_t, unsigned)
VALUE_OF(nvmlDeviceGetMaxClockInfo, nvmlClockType_t, unsigned)
VALUE_OF(nvmlDeviceGetNvLinkState, unsigned, nvmlEnableState_t)

PAIR(nvmlDeviceGetEccMode, nvmlEnableState_t)
PAIR(nvmlDeviceGetMigMode, unsigned)

STRUCT(nvmlDeviceGetPciInfo_v3, nvmlPciInfo_t, &it->domain, &it->bus, &it->device)
STRUCT(nvmlDeviceGetMemoryInfo, nvmlMemory_t, &it->used, &it->total)
STRUCT(nvmlDeviceGetC2cModeInfoV, nvmlC2cModeInfo_v1_t, &it->isC2cEnabled)
STRUCT(nvmlDeviceGetGpuFabricInfo, nvmlGpuFabricInfo_t, &it->state, &it->status, (unsigned *)it->clusterUuid, &it->cliqueId)
STRUCT(nvmlDeviceGetUnrepairableMemoryFlag_v1, nvmlUnrepairableMemoryStatus_v1_t, &it->bUnrepairableMemory)

VERSIONED(nvmlDeviceGetMarginTemperature, nvmlMarginTemperature_t, nvmlMarginTemperature_v1, &it->marginTemperature)
VERSIONED(nvmlDeviceGetSramEccErrorStatus, nvmlEccSramErrorStatus_t, nvmlEccSramErrorStatus_v1, &it->bThresholdExceeded)
VERSIONED(nvmlDeviceGetRepairStatus, nvmlRepairStatus_t, nvmlRepairStatus_v1, &it->bChannelRepairPending, &it->bTpcRepairPending)
VERSIONED(nvmlDeviceGetGpuFabricInfoV, nvmlGpuFabricInfoV_t, nvmlGpuFabricInfo_v2, &it->state, &it->status, &it->healthMask,
          (unsigned *)it->clusterUuid, &it->cliqueId)

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t gpu, nvmlMemoryErrorType_t kind, nvmlEccCounterType_t lifetime,
                                         unsigned long long *count) {
    return Answer(gpu, __func__, {kind, lifetime}).into(count);
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t gpu, unsigned *corrected, unsigned *uncorrected, unsigned *pending,
                                       unsigned *failed) {
    return Answer(gpu, __func__).into(corrected, uncorrected, pending, failed);
}

nvmlReturn_t nvmlDeviceGetRetiredPages(nvmlDevice_t gpu, nvmlPageRetirementCause_t cause, unsigned *count,
                                       unsigned long long *) {
    unsigned room = *count;
    nvmlReturn_t status = Answer(gpu, __func__, {cause}).into(count);
    return status == NVML_SUCCESS && *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : status;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t gpu, unsigned *count, nvmlProcessInfo_t *list) {
    return processes(Answer(gpu, __func__), count, list);
}

nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses_v3(nvmlDevice_t gpu, unsigned *count, nvmlProcessInfo_t *list) {
    return processes(Answer(gpu, __func__), count, list);
}

// Its lines are `GPU field ID SCOPE`.
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t gpu, int count, nvmlFieldValue_t *fields) {
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        Answer answer(gpu, "field", {field->fieldId, field->scopeId});
        bool is_signed = field->fieldId == NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT;
        field->valueType = is_signed ? NVML_VALUE_TYPE_SIGNED_INT : NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
        field->nvmlReturn = is_signed ? answer.into(&field->value.siVal) : answer.into(&field->value.ullVal);
    }
    return NVML_SUCCESS;
}
