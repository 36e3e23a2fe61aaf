// What every Vulkan layer here has: its place in the loader's chain. It follows only the newest instance and device,
// which is all that these programs compute on. The file that includes this defines `own_function`.
#define _GNU_SOURCE
#define VK_NO_PROTOTYPES
#include <stdbool.h>
#include <string.h>
#include <vulkan/vk_layer.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define BELOW(function, device) ((PFN_##function)device_below(device, #function))
#define INSTANCE_BELOW(function) ((PFN_##function)instance_below(newest_instance, #function))

static PFN_vkGetInstanceProcAddr instance_below;
static PFN_vkGetDeviceProcAddr device_below;
static VkInstance newest_instance;
static VkDevice newest_device;

// The layer's own version of a function, or NULL.
static PFN_vkVoidFunction own_function(const char *name);

static void *find_in_chain(const void *chain, VkStructureType type) {
    const VkBaseInStructure *entry = chain;
    while (entry && entry->sType != type) entry = entry->pNext;
    return (void *)entry;
}

static VkResult link_instance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *allocator,
                              VkInstance *instance) {
    VkLayerInstanceCreateInfo *loader = (void *)info;
    do loader = find_in_chain(loader->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO);
    while (loader->function != VK_LAYER_LINK_INFO);
    const VkLayerInstanceLink *below = loader->u.pLayerInfo;
    loader->u.pLayerInfo = below->pNext;
    instance_below = below->pfnNextGetInstanceProcAddr;

    VkResult result = ((PFN_vkCreateInstance)instance_below(NULL, "vkCreateInstance"))(info, allocator, instance);
    if (result == VK_SUCCESS) newest_instance = *instance;
    return result;
}

static VkResult link_device(VkPhysicalDevice adapter, const VkDeviceCreateInfo *info,
                            const VkAllocationCallbacks *allocator, VkDevice *device) {
    VkLayerDeviceCreateInfo *loader = (void *)info;
    do loader = find_in_chain(loader->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);
    while (loader->function != VK_LAYER_LINK_INFO);
    const VkLayerDeviceLink *below = loader->u.pLayerInfo;
    loader->u.pLayerInfo = below->pNext;
    device_below = below->pfnNextGetDeviceProcAddr;

    VkResult result = INSTANCE_BELOW(vkCreateDevice)(adapter, info, allocator, device);
    if (result == VK_SUCCESS) newest_device = *device;
    return result;
}

static PFN_vkVoidFunction device_function(VkDevice device, const char *name) {
    if (strcmp(name, "vkGetDeviceProcAddr") == 0) return (PFN_vkVoidFunction)device_function;
    PFN_vkVoidFunction own = own_function(name);
    return own ? own : device_below(device, name);
}

static PFN_vkVoidFunction instance_function(VkInstance instance, const char *name) {
    if (strcmp(name, "vkGetInstanceProcAddr") == 0) return (PFN_vkVoidFunction)instance_function;
    if (strcmp(name, "vkGetDeviceProcAddr") == 0) return (PFN_vkVoidFunction)device_function;
    PFN_vkVoidFunction own = own_function(name);
    return own || !instance_below ? own : instance_below(instance, name);
}

VkResult vkNegotiateLoaderLayerInterfaceVersion(VkNegotiateLayerInterface *layer) {
    layer->loaderLayerInterfaceVersion = 2;
    layer->pfnGetInstanceProcAddr = instance_function;
    layer->pfnGetDeviceProcAddr = device_function;
    layer->pfnGetPhysicalDeviceProcAddr = NULL;
    return VK_SUCCESS;
}
