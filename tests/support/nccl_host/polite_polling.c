/* NCCL spins on its sockets. With more ranks than cores that starves the rank it waits for. */
#define _GNU_SOURCE
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

static long pausing_if_empty(long result) {
    if (result < 0 && errno == EAGAIN) usleep(50), errno = EAGAIN;
    return result;
}

ssize_t recv(int socket, void *buffer, size_t bytes, int flags) {
    return pausing_if_empty(syscall(SYS_recvfrom, socket, buffer, bytes, flags, NULL, NULL));
}

int accept(int socket, void *address, void *length) {
    return (int)pausing_if_empty(syscall(SYS_accept, socket, address, length));
}
