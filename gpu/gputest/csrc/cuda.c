// A stand-in for libcuda.so.1.
const char *cuStandInVersion(void) { return VERSION; }
