// Package guest tests berth on what most users run: systemd, cgroup v2 and
// Docker's systemd driver. It boots the image that .ci/guest-image builds in
// qemu, and runs the tests of the folder inside there, with a reboot between them.
package guest
