// round_trips CLIENT_NETNS SERVER_NETNS ADDRESS PORT udp|connect|bulk COUNT
// Both ends run in one thread, so its CPU time is the whole path's. Prints nanoseconds for each of COUNT.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static long must(long result) {
    if (result < 0)
        perror("round_trips"), exit(1);
    return result;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int argc, char **argv) {
    static char data[1 << 16];
    char mode = argc == 7 ? argv[5][0] : 0;
    int count = mode ? atoi(argv[6]) : must(-1), kind = mode == 'u' ? SOCK_DGRAM : SOCK_STREAM, on = 1;
    struct sockaddr_in own = {AF_INET, htons(8080)}, target = {AF_INET, htons(atoi(argv[4])), {inet_addr(argv[3])}}, peer;
    socklen_t size = sizeof peer;
    alarm(60);
    must(setns(must(open(argv[2], O_RDONLY)), CLONE_NEWNET));
    int server = must(socket(AF_INET, kind, 0));
    setsockopt(server, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    must(bind(server, (void *)&own, size));
    listen(server, 16);
    must(setns(must(open(argv[1], O_RDONLY)), CLONE_NEWNET));
    int near = must(socket(AF_INET, kind, 0));
    must(connect(near, (void *)&target, size));
    int far = mode == 'u' ? server : must(accept(server, 0, 0));
    double began = now();
    for (int i = 0; i < count; i++) {
        if (mode == 'u') {
            must(send(near, data, 64, 0));
            must(recvfrom(far, data, 64, 0, (void *)&peer, &size));
            must(sendto(far, data, 64, 0, (void *)&peer, size));
            must(recv(near, data, 64, 0));
        } else if (mode == 'c') {
            close(far), close(near);
            must(connect(near = must(socket(AF_INET, kind, 0)), (void *)&target, size));
            far = must(accept(server, 0, 0));
        } else {
            for (long left = sizeof data; left > 0;) {
                long sent = must(send(near, data, left, MSG_DONTWAIT));
                left -= must(recv(far, data, sent, MSG_WAITALL));
            }
        }
    }
    printf("%f\n", (now() - began) / count);
}
