// round_trips CLIENT_NETNS SERVER_NETNS ADDRESS PORT udp|connect|bulk COUNT
// Both ends run in one thread, so its CPU time is the whole path's. Prints nanoseconds for each of COUNT.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { SERVER_PORT = 8080, DATAGRAM_BYTES = 64, TIME_LIMIT_SECONDS = 60 };
enum mode { UDP, CONNECT, BULK };

static long must(long result) {
    if (result < 0) {
        perror("round_trips");
        exit(1);
    }
    return result;
}

static double cpu_nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void enter_netns(const char *path) {
    must(setns(must(open(path, O_RDONLY)), CLONE_NEWNET));
}

static enum mode parse_mode(const char *name) {
    if (strcmp(name, "udp") == 0)
        return UDP;
    if (strcmp(name, "connect") == 0)
        return CONNECT;
    return BULK;
}

int main(int argc, char **argv) {
    if (argc != 7) {
        fputs("usage: round_trips CLIENT_NETNS SERVER_NETNS ADDRESS PORT udp|connect|bulk COUNT\n", stderr);
        return 1;
    }
    const char *client_netns = argv[1];
    const char *server_netns = argv[2];
    struct sockaddr_in target = {
        .sin_family = AF_INET, .sin_addr = {inet_addr(argv[3])}, .sin_port = htons(atoi(argv[4]))};
    enum mode mode = parse_mode(argv[5]);
    int count = atoi(argv[6]);

    static char data[1 << 16];
    struct sockaddr_in own = {.sin_family = AF_INET, .sin_port = htons(SERVER_PORT)};
    struct sockaddr_in peer;
    socklen_t address_size = sizeof peer;
    int kind = mode == UDP ? SOCK_DGRAM : SOCK_STREAM;
    int on = 1;
    alarm(TIME_LIMIT_SECONDS);

    enter_netns(server_netns);
    int listener = must(socket(AF_INET, kind, 0));
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    must(bind(listener, (void *)&own, address_size));
    if (mode != UDP)
        must(listen(listener, 16));

    enter_netns(client_netns);
    int client = must(socket(AF_INET, kind, 0));
    must(connect(client, (void *)&target, address_size));
    int server = mode == UDP ? listener : must(accept(listener, NULL, NULL));

    double began = cpu_nanoseconds();
    for (int round = 0; round < count; round++) {
        switch (mode) {
        case UDP:
            must(send(client, data, DATAGRAM_BYTES, 0));
            must(recvfrom(server, data, DATAGRAM_BYTES, 0, (void *)&peer, &address_size));
            must(sendto(server, data, DATAGRAM_BYTES, 0, (void *)&peer, address_size));
            must(recv(client, data, DATAGRAM_BYTES, 0));
            break;
        case CONNECT:
            close(server);
            close(client);
            client = must(socket(AF_INET, kind, 0));
            must(connect(client, (void *)&target, address_size));
            server = must(accept(listener, NULL, NULL));
            break;
        case BULK:
            for (long left = sizeof data; left > 0;) {
                long sent = must(send(client, data, left, MSG_DONTWAIT));
                left -= must(recv(server, data, sent, MSG_WAITALL));
            }
            break;
        }
    }
    printf("%f\n", (cpu_nanoseconds() - began) / count);
}
