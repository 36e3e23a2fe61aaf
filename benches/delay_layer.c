// A Vulkan layer that makes any adapter a discrete GPU which computes nothing, and takes $SCONCE_DISPATCH_NS for each
// dispatch. Submissions run in order, each from when it arrives or the one before ends. They are known by the value that
// they give wgpu's one timeline semaphore.
#include "layer.h"

#include <stdlib.h>
#include <time.h>

// Far more submissions than are ever unfinished.
static uint64_t ends[4096];
static uint64_t busy_until, dispatches;

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void dispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) { dispatches++; }

static VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo *infos, VkFence fence) {
    // The driver's own time to submit is the host's.
    VkResult result = BELOW(vkQueueSubmit, newest_device)(queue, count, infos, fence);
    if (busy_until < now()) busy_until = now();
    busy_until += dispatches * strtoull(getenv("SCONCE_DISPATCH_NS"), NULL, 10);
    dispatches = 0;
    for (uint32_t i = 0; i < count; i++) {
        const VkTimelineSemaphoreSubmitInfo *timeline =
            find_in_chain(infos[i].pNext, VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO);
        // Binary semaphores come first.
        if (timeline && timeline->signalSemaphoreValueCount)
            ends[timeline->pSignalSemaphoreValues[timeline->signalSemaphoreValueCount - 1] % COUNT(ends)] = busy_until;
    }
    return result;
}

static VkResult wait_for(VkDevice device, const VkSemaphoreWaitInfo *info, uint64_t timeout) {
    uint64_t end = ends[info->pValues[0] % COUNT(ends)];
    struct timespec until = {end / 1000000000, end % 1000000000};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL)) {}
    return BELOW(vkWaitSemaphores, device)(device, info, timeout);
}

static VkResult semaphore_value(VkDevice device, VkSemaphore semaphore, uint64_t *value) {
    VkResult result = BELOW(vkGetSemaphoreCounterValue, device)(device, semaphore, value);
    while (*value > 0 && ends[*value % COUNT(ends)] > now()) --*value;
    return result;
}

static PFN_vkGetPhysicalDeviceProperties properties_below;

// Asked any later, the loader would name this layer's own function.
static VkResult create_instance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *allocator,
                                VkInstance *instance) {
    VkResult result = link_instance(info, allocator, instance);
    if (result == VK_SUCCESS) properties_below = INSTANCE_BELOW(vkGetPhysicalDeviceProperties);
    return result;
}

// A software adapter would get each step in one submission.
static void properties(VkPhysicalDevice adapter, VkPhysicalDeviceProperties *told) {
    properties_below(adapter, told);
    told->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
}

static PFN_vkVoidFunction own_function(const char *name) {
    static const struct {
        const char *name;
        PFN_vkVoidFunction function;
    } OWN[] = {
        {"vkCreateInstance", (PFN_vkVoidFunction)create_instance},
        {"vkCreateDevice", (PFN_vkVoidFunction)link_device},
        {"vkGetPhysicalDeviceProperties", (PFN_vkVoidFunction)properties},
        {"vkCmdDispatch", (PFN_vkVoidFunction)dispatch},
        {"vkQueueSubmit", (PFN_vkVoidFunction)submit},
        {"vkWaitSemaphores", (PFN_vkVoidFunction)wait_for},
        {"vkGetSemaphoreCounterValue", (PFN_vkVoidFunction)semaphore_value},
    };
    for (size_t i = 0; i < COUNT(OWN); i++)
        if (strcmp(name, OWN[i].name) == 0) return OWN[i].function;
    return NULL;
}
