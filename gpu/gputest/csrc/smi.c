// A stand-in for nvidia-smi. It needs both libraries from the loader, then asks
// the kernel about each NVIDIA node in /dev. With no driver behind it, a node
// that the cgroup allows fails with ENXIO, and one that it denies with EPERM.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

static void *need(const char *library, const char *symbol) {
	void *handle = dlopen(library, RTLD_NOW);
	void *address = handle ? dlsym(handle, symbol) : NULL;
	if (!address) {
		printf("NVIDIA-SMI couldn't find %s: %s\n", library, dlerror());
		exit(12);
	}
	return address;
}

static int allowed(const char *path) {
	return open(path, O_RDWR) >= 0 || errno == ENXIO || errno == ENODEV;
}

int main(void) {
	int (*nvml_version)(char *, unsigned) = need("libnvidia-ml.so.1", "nvmlSystemGetDriverVersion");
	const char *(*cuda_version)(void) = need("libcuda.so.1", "cuStandInVersion");
	char version[80];
	nvml_version(version, sizeof version);
	printf("NVIDIA-SMI %s\nNVML %s\nCUDA driver %s\n", VERSION, version, cuda_version());
	if (!allowed("/dev/nvidiactl")) {
		puts("Failed to initialize NVML: Unknown Error");
		return 255;
	}
	glob_t nodes = {0};
	glob("/dev/{nvidia[0-9]*,nvidiactl,nvidia-uvm*,nvidia-caps/*}", GLOB_BRACE, NULL, &nodes);
	for (size_t i = 0; i < nodes.gl_pathc; i++)
		printf("%s: %s\n", nodes.gl_pathv[i], allowed(nodes.gl_pathv[i]) ? "allowed" : "denied");
	return 0;
}
