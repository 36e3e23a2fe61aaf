// A Vulkan layer that passes every call on, and writes down compute pipelines, dispatches and barriers.
// They go to $SCONCE_RECORDING: `events` has a line for each, with tabs between its fields, and the file P.N is the
// Nth form that the driver's compiler gave the Pth pipeline. The last form is machine code.
// Without that variable it records nothing, and only mends the null driver's semaphores.
#include "layer.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define ID(handle) ((uint64_t)(uintptr_t)(handle))

static FILE *events;

static void require(bool holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "the recording layer failed: %s\n", what);
        abort();
    }
}

static FILE *open_in_recording(const char *name, const char *mode) {
    char *path;
    require(asprintf(&path, "%s/%s", getenv("SCONCE_RECORDING"), name) > 0, "no memory");
    FILE *file = fopen(path, mode);
    require(file, path);
    free(path);
    return file;
}

// One call writes a whole line, so that threads cannot mix theirs.
__attribute__((format(printf, 1, 2))) static void note(const char *format, ...) {
    va_list fields;
    va_start(fields, format);
    vfprintf(events, format, fields);
    va_end(fields);
    fflush(events);
}

static VkResult create_instance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *allocator,
                                VkInstance *instance) {
    // The loader may unload this library between two instances.
    if (!events && getenv("SCONCE_RECORDING")) events = open_in_recording("events", "a");
    return link_instance(info, allocator, instance);
}

// Adds the extension through which drivers tell what they compiled, unless the program has asked for it.
static VkResult create_device(VkPhysicalDevice adapter, const VkDeviceCreateInfo *info,
                              const VkAllocationCallbacks *allocator, VkDevice *device) {
    VkDeviceCreateInfo extended = *info;
    VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR telling = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR,
        .pNext = (void *)info->pNext,
        .pipelineExecutableInfo = VK_TRUE,
    };
    const char *extensions[256] = {VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME};
    if (events && !find_in_chain(info->pNext, telling.sType)) {
        require(info->enabledExtensionCount < COUNT(extensions), "too many extensions");
        for (uint32_t i = 0; i < info->enabledExtensionCount; i++) extensions[i + 1] = info->ppEnabledExtensionNames[i];
        extended.enabledExtensionCount++;
        extended.ppEnabledExtensionNames = extensions;
        extended.pNext = &telling;
    }
    return link_device(adapter, &extended, allocator, device);
}

static void note_statistics(VkDevice device, const VkPipelineExecutableInfoKHR *executable) {
    VkPipelineExecutableStatisticKHR statistics[64] = {0};
    uint32_t count = COUNT(statistics);
    for (uint32_t i = 0; i < count; i++) statistics[i].sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR;
    VkResult result = BELOW(vkGetPipelineExecutableStatisticsKHR, device)(device, executable, &count, statistics);
    require(result == VK_SUCCESS, "no statistics");
    for (uint32_t i = 0; i < count; i++)
        if (statistics[i].format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR)
            note("statistic\t%" PRIx64 "\t%s\t%" PRIu64 "\n", ID(executable->pipeline), statistics[i].name,
                 statistics[i].value.u64);
}

static void save_forms(VkDevice device, const VkPipelineExecutableInfoKHR *executable, unsigned serial) {
    PFN_vkGetPipelineExecutableInternalRepresentationsKHR get =
        BELOW(vkGetPipelineExecutableInternalRepresentationsKHR, device);
    VkPipelineExecutableInternalRepresentationKHR forms[8] = {0};
    uint32_t count = COUNT(forms);
    for (uint32_t i = 0; i < count; i++)
        forms[i].sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INTERNAL_REPRESENTATION_KHR;
    // The first call gives sizes, and the second fills them.
    get(device, executable, &count, forms);
    for (uint32_t i = 0; i < count; i++) require((forms[i].pData = calloc(1, forms[i].dataSize + 1)), "no memory");
    get(device, executable, &count, forms);
    for (uint32_t i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "%u.%u", serial, i);
        FILE *file = open_in_recording(name, "w");
        fputs(forms[i].pData, file);
        require(fclose(file) == 0, name);
        free(forms[i].pData);
    }
}

static void note_pipeline(VkDevice device, VkPipeline pipeline, const VkSpecializationInfo *constants) {
    // Handles come back once a pipeline is destroyed, so files are named by a count.
    static _Atomic unsigned made;
    unsigned serial = made++;
    VkPipelineInfoKHR about = {.sType = VK_STRUCTURE_TYPE_PIPELINE_INFO_KHR, .pipeline = pipeline};
    VkPipelineExecutablePropertiesKHR properties = {.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_PROPERTIES_KHR};
    uint32_t one = 1;
    BELOW(vkGetPipelineExecutablePropertiesKHR, device)(device, &about, &one, &properties);
    note("pipeline\t%" PRIx64 "\t%u\t%u\n", ID(pipeline), serial, properties.subgroupSize);
    for (uint32_t i = 0; constants && i < constants->mapEntryCount; i++) {
        const VkSpecializationMapEntry *entry = &constants->pMapEntries[i];
        uint32_t value = 0;
        memcpy(&value, (const char *)constants->pData + entry->offset, entry->size < 4 ? entry->size : 4);
        note("constant\t%" PRIx64 "\t%u\t%u\n", ID(pipeline), entry->constantID, value);
    }
    VkPipelineExecutableInfoKHR executable = {.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
                                              .pipeline = pipeline};
    note_statistics(device, &executable);
    save_forms(device, &executable, serial);
}

// A pipeline from a cache would come without its code.
static VkResult create_pipelines(VkDevice device, VkPipelineCache ignored, uint32_t count,
                                 const VkComputePipelineCreateInfo *infos, const VkAllocationCallbacks *allocator,
                                 VkPipeline *pipelines) {
    VkResult result = VK_SUCCESS;
    for (uint32_t i = 0; i < count && result == VK_SUCCESS; i++) {
        VkComputePipelineCreateInfo kept = infos[i];
        kept.flags |= VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR;
        kept.flags |= VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
        result = BELOW(vkCreateComputePipelines, device)(device, VK_NULL_HANDLE, 1, &kept, allocator, &pipelines[i]);
        if (result == VK_SUCCESS) note_pipeline(device, pipelines[i], kept.stage.pSpecializationInfo);
    }
    return result;
}

static VkResult name_object(VkDevice device, const VkDebugUtilsObjectNameInfoEXT *info) {
    if (info->objectType == VK_OBJECT_TYPE_PIPELINE && info->pObjectName)
        note("name\t%" PRIx64 "\t%s\n", info->objectHandle, info->pObjectName);
    return VK_SUCCESS;
}

static void bind_pipeline(VkCommandBuffer commands, VkPipelineBindPoint kind, VkPipeline pipeline) {
    note("bind\t%" PRIx64 "\n", ID(pipeline));
    BELOW(vkCmdBindPipeline, newest_device)(commands, kind, pipeline);
}

static void dispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    note("dispatch\t%" PRIu64 "\n", (uint64_t)x * y * z);
    BELOW(vkCmdDispatch, newest_device)(commands, x, y, z);
}

static void barrier(VkCommandBuffer commands, VkPipelineStageFlags before, VkPipelineStageFlags after,
                    VkDependencyFlags flags, uint32_t global_count, const VkMemoryBarrier *globals,
                    uint32_t buffer_count, const VkBufferMemoryBarrier *buffers, uint32_t image_count,
                    const VkImageMemoryBarrier *images) {
    note("barrier\n");
    BELOW(vkCmdPipelineBarrier, newest_device)(commands, before, after, flags, global_count, globals, buffer_count,
                                               buffers, image_count, images);
}

// The null driver leaves the value unwritten. All its work is done at once, so every value has been reached.
static VkResult semaphore_value(VkDevice device, VkSemaphore semaphore, uint64_t *value) {
    *value = INT64_MAX;
    return VK_SUCCESS;
}

static const struct {
    const char *name;
    PFN_vkVoidFunction function;
    bool only_records;
} OWN[] = {
    {"vkCreateInstance", (PFN_vkVoidFunction)create_instance},
    {"vkCreateDevice", (PFN_vkVoidFunction)create_device},
    {"vkGetSemaphoreCounterValue", (PFN_vkVoidFunction)semaphore_value},
    {"vkGetSemaphoreCounterValueKHR", (PFN_vkVoidFunction)semaphore_value},
    {"vkCreateComputePipelines", (PFN_vkVoidFunction)create_pipelines, true},
    {"vkSetDebugUtilsObjectNameEXT", (PFN_vkVoidFunction)name_object, true},
    {"vkCmdBindPipeline", (PFN_vkVoidFunction)bind_pipeline, true},
    {"vkCmdDispatch", (PFN_vkVoidFunction)dispatch, true},
    {"vkCmdPipelineBarrier", (PFN_vkVoidFunction)barrier, true},
};

static PFN_vkVoidFunction own_function(const char *name) {
    for (size_t i = 0; i < COUNT(OWN); i++)
        if (strcmp(name, OWN[i].name) == 0 && (events || !OWN[i].only_records)) return OWN[i].function;
    return NULL;
}
