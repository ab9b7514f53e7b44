/* Stands in for NCCL 2.28: opens a network plugin by its rules, or quietly uses sockets. */
#include "declarations.h"

#define INFO(format, ...) dprintf(2, "NCCL INFO " format "\n", ##__VA_ARGS__)

static void *try_open(const char *name) {
    void *plugin = dlopen(name, RTLD_NOW);
    if (!plugin) INFO("NET/Plugin: %s", dlerror());
    return plugin;
}

static void *open_plugin(const char *choice) {
    if (!choice || !*choice) return try_open("libnccl-net.so");
    if (!strcmp(choice, "none")) return 0;
    void *plugin = try_open(choice);
    int names_a_file = strchr(choice, '/') || (strstr(choice, "lib") == choice && strstr(choice, ".so"));
    if (plugin || names_a_file) return plugin;
    char name[256];
    snprintf(name, sizeof name, "libnccl-net-%s.so", choice);
    return try_open(name);
}

const char *ncclNetInit(void) {
    INFO("%s", "NCCL version 2.28.9+cuda13.0");
    void *plugin = open_plugin(getenv("NCCL_NET_PLUGIN"));
    const char **table = 0; /* its first member is the network's name */
    for (int version = 11; plugin && !table && version >= 6; version--) {
        char symbol[32];
        snprintf(symbol, sizeof symbol, "ncclNetPlugin_v%d", version);
        table = dlsym(plugin, symbol);
    }
    const char *network = table ? *table : "Socket";
    INFO("Using network %s", network);
    return network;
}

int ncclGetVersion(int *version) { *version = 22809; return 0; }
