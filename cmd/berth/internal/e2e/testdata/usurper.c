// usurper PID: starts a child with exactly that pid, as soon as it is free, and
// lives for as long as the child does. Any signal that ends the child shows.
#define _GNU_SOURCE
#include <errno.h>
#include <linux/sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
	pid_t wanted = argc == 2 ? atoi(argv[1]) : 0;
	struct clone_args args = {.exit_signal = SIGCHLD, .set_tid = (uintptr_t)&wanted, .set_tid_size = 1};

	long child;
	while ((child = syscall(SYS_clone3, &args, sizeof args)) < 0 && errno == EEXIST)
		usleep(50000); // Its last holder is still a zombie.
	if (child < 0) {
		perror("clone3");
		return 1;
	}
	if (child == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		setsid(); // as an executor does
		puts("ready");
		fflush(stdout);
		pause();
	}
	wait(NULL);
	return 1;
}
