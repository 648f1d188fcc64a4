/* For LD_PRELOAD: charges the counted clock 1 ms for each message that a rank sends on a socket. */
#define _GNU_SOURCE
#include <stdint.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int64_t charged_ns;

static void charge(void) {
    if (gettid() == getpid()) charged_ns += 1000000; /* Other threads talk to the launcher. */
}

ssize_t send(int socket, const void *buffer, size_t length, int flags) {
    charge();
    return sendto(socket, buffer, length, flags, NULL, 0);
}

ssize_t sendmsg(int socket, const struct msghdr *message, int flags) {
    charge();
    return syscall(SYS_sendmsg, socket, message, flags);
}
