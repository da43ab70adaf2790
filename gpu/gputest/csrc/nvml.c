// A stand-in for libnvidia-ml.so.1. It holds no logic of its own: each call looks
// up its answer in the file STATE, whose lines are "key=value", and a call with
// no line there is "not supported". With OLD, it exports only what a driver from
// before MIG did.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9, TIMEOUT = 10, GPU_IS_LOST = 15, MISMATCH = 18 };

// A card's handle is 16 * (index + 1), and its MIG instances have the next ones.
typedef uintptr_t device;
typedef unsigned long long u64;

static char state[1 << 20];

static void load(void) {
	ssize_t size = 0;
	int file = open(STATE, O_RDONLY);
	if (file >= 0) {
		size = read(file, state, sizeof state - 1);
		close(file);
	}
	state[size > 0 ? size : 0] = 0;
}

static const char *find(const char *format, ...) {
	char key[64] = "\n";
	va_list args;
	va_start(args, format);
	vsnprintf(key + 1, sizeof key - 2, format, args);
	va_end(args);
	const char *line = strstr(state, strcat(key, "="));
	return line ? line + strlen(key) : NULL;
}

// enter begins each call, and returns what keeps it from working.
static int enter(device d) {
	for (load(); find("hang"); load())
		usleep(20000);
	if (find("crash"))
		_exit(70);
	const char *module = find("module");
	if (!module)
		return DRIVER_NOT_LOADED;
	if (strncmp(module, VERSION "\n", sizeof VERSION))
		return MISMATCH;
	return find("lost %lu", d / 16 * 16) ? GPU_IS_LOST : SUCCESS;
}

static int scan(device d, const char *key, int n, const char *format, ...) {
	int code = enter(d);
	if (code)
		return code;
	const char *value = find("%s %lu %d", key, d, n);
	if (!value)
		return NOT_SUPPORTED;
	va_list args;
	va_start(args, format);
	vsscanf(value, format, args);
	va_end(args);
	return SUCCESS;
}

const char *nvmlErrorString(int code) {
	switch (code) {
	case NOT_SUPPORTED: return "Not Supported";
	case NOT_FOUND: return "Not Found";
	case DRIVER_NOT_LOADED: return "Driver Not Loaded";
	case GPU_IS_LOST: return "GPU is lost";
	case MISMATCH: return "Driver/library version mismatch";
	}
	return "Unknown Error";
}

#ifdef OLD
#define NEWEST(name, version) name
#else
#define NEWEST(name, version) name##_##version
#endif

int nvmlInit_v2(void) { return enter(0); }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlSystemGetDriverVersion(char *version, unsigned size) { snprintf(version, size, VERSION); return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { return scan(0, "count", 0, "%u", count); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, device *d) { return enter(*d = 16 * (index + 1)); }
int nvmlDeviceGetUUID(device d, char *uuid, unsigned size) { return scan(d, "uuid", 0, "%79s", uuid); }
int nvmlDeviceGetName(device d, char *name, unsigned size) { return scan(d, "name", 0, "%63[^\n]", name); }
int nvmlDeviceGetMinorNumber(device d, unsigned *minor) { return scan(d, "minor", 0, "%u", minor); }
int nvmlDeviceGetTemperature(device d, int sensor, unsigned *celsius) { return scan(d, "temperature", sensor, "%u", celsius); }
int nvmlDeviceGetPowerUsage(device d, unsigned *milliwatts) { return scan(d, "power", 0, "%u", milliwatts); }
int nvmlDeviceGetUtilizationRates(device d, unsigned *rates) { return scan(d, "load", 0, "%u", rates); }
int nvmlDeviceGetTotalEccErrors(device d, int kind, int counter, u64 *count) { return scan(d, "ecc", 10 * kind + counter, "%llu", count); }
int nvmlDeviceGetTopologyCommonAncestor(device a, device b, int *level) { return scan(a, "ancestor", b, "%d", level); }
int nvmlDeviceGetNvLinkState(device d, unsigned link, int *active) { *active = 1; return scan(d, "nvlink", link, ""); }

struct pci { char legacy[16]; unsigned domain, bus, device; };
int nvmlDeviceGetPciInfo_v3(device d, struct pci *p) { return scan(d, "pci", 0, "%x:%x:%x", &p->domain, &p->bus, &p->device); }
int nvmlDeviceGetNvLinkRemotePciInfo_v2(device d, unsigned link, struct pci *p) { return scan(d, "nvlink", link, "%*d %x:%x:%x", &p->domain, &p->bus, &p->device); }

// Since the second version came, the first counts the driver's reserve as used.
struct memory { u64 total, free, used; };
int nvmlDeviceGetMemoryInfo(device d, struct memory *m) {
	u64 reserved = 0;
	int code = scan(d, "memory", 0, "%llu %llu %llu", &m->total, &m->used, &reserved);
#ifndef OLD
	m->used += reserved;
#endif
	return code;
}

struct process {
	unsigned pid;
	u64 memory;
#ifndef OLD
	unsigned gi, ci;
#endif
};

static int processes(device d, const char *kind, unsigned *count, struct process *list) {
	int code = enter(d);
	if (code)
		return code;
	unsigned room = *count;
	const char *value;
	for (*count = 0; (value = find("%s %lu %u", kind, d, *count)); ++*count)
		if (*count < room)
			sscanf(value, "%u %llu", &list[*count].pid, &list[*count].memory);
	return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}
int NEWEST(nvmlDeviceGetComputeRunningProcesses, v3)(device d, unsigned *count, struct process *list) { return processes(d, "compute", count, list); }
int NEWEST(nvmlDeviceGetGraphicsRunningProcesses, v3)(device d, unsigned *count, struct process *list) { return processes(d, "graphics", count, list); }

// An event set hears only of later Xids, and only on the cards registered with it.
struct event_set { unsigned next; char registered[256]; };
struct event { device d; u64 type, data; unsigned gi, ci; };
enum { XID_EVENT = 8 };

int nvmlEventSetCreate(struct event_set **set) {
	*set = calloc(1, sizeof **set);
	for (load(); find("xid 0 %u", (*set)->next);)
		(*set)->next++;
	return SUCCESS;
}

int nvmlDeviceRegisterEvents(device d, u64 types, struct event_set *set) {
	int code = scan(d, "events", 0, "");
	set->registered[d / 16] = code == SUCCESS && types & XID_EVENT;
	return code;
}

int NEWEST(nvmlEventSetWait, v2)(struct event_set *set, struct event *e, unsigned milliseconds) {
	int gi, ci;
	while (scan(0, "xid", set->next, "%lu %llu %d %d", &e->d, &e->data, &gi, &ci) == SUCCESS) {
		set->next++;
		e->type = XID_EVENT;
#ifndef OLD
		e->gi = gi, e->ci = ci;
#endif
		if (set->registered[e->d / 16])
			return SUCCESS;
	}
	usleep(1000 * milliseconds);
	return TIMEOUT;
}

#ifndef OLD
struct memory_v2 { unsigned version; u64 total, reserved, free, used; };
int nvmlDeviceGetMemoryInfo_v2(device d, struct memory_v2 *m) { return scan(d, "memory", 0, "%llu %llu %llu", &m->total, &m->used, &m->reserved); }
int nvmlDeviceGetNvLinkRemoteDeviceType(device d, unsigned link, int *type) { return scan(d, "nvlink", link, "%d", type); }
int nvmlDeviceGetMigMode(device d, unsigned *current, unsigned *pending) { return scan(d, "mig", 0, "%u %u", current, pending); }
int nvmlDeviceGetMaxMigDeviceCount(device d, unsigned *count) { *count = 7; return enter(d); }
int nvmlDeviceGetGpuInstanceId(device d, unsigned *id) { return scan(d, "instance", 0, "%u", id); }
int nvmlDeviceGetComputeInstanceId(device d, unsigned *id) { return scan(d, "instance", 0, "%*u %u", id); }

int nvmlDeviceGetMigDeviceHandleByIndex(device d, unsigned slot, device *instance) {
	int code = scan(*instance = d + 1 + slot, "instance", 0, "");
	return code == NOT_SUPPORTED ? NOT_FOUND : code;
}

struct attributes { unsigned engines[6], gpu_slices, compute_slices; u64 megabytes; };
int nvmlDeviceGetAttributes_v2(device d, struct attributes *a) { return scan(d, "size", 0, "%u %u %llu", &a->gpu_slices, &a->compute_slices, &a->megabytes); }
#endif
