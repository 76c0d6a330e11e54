// Two tc programs that forward the packets of flows which nftables has already allowed. They decide nothing.
//
// `ingress` rewrites and redirects a packet of a known flow. For any other it keeps a note, and lets the packet take
// the normal path. If that packet reaches `egress` with the priority by which nftables offers it, the difference
// between the note and the packet becomes the flow's entry.
// An entry lasts a second, so conntrack keeps seeing the flow.
//
// loader.py defines FAST_PRIORITY, CPU_SLOTS and INTERFACE_SLOTS.

#include <uapi/linux/bpf.h>
#include <uapi/linux/pkt_cls.h>

#define NORMAL_PATH TC_ACT_UNSPEC
#define FOR_THIS_HOST 0  // PACKET_HOST.
#define FLOW_LIFETIME_NS 1000000000ULL
#define NOTE_LIFETIME_NS 2000000ULL
#define NOTES_PER_CPU 64

// The lengths of headers without options, and the offsets of their fields.
#define ETHERNET_LENGTH 14
#define ETHERTYPE_IPV4 0x0800
#define ETHERTYPE_IPV6 0x86dd

#define IPV4_LENGTH 20
#define IPV4_TOTAL_LENGTH_AT 2
#define IPV4_FRAGMENT_AT 6
#define IPV4_TTL_AT 8
#define IPV4_PROTOCOL_AT 9
#define IPV4_CHECKSUM_AT 10
#define IPV4_ADDRESSES_AT 12
#define IPV4_WITHOUT_OPTIONS 0x45  // The first byte: version 4, five words.
#define IPV4_IS_FRAGMENT 0x3fff    // "More fragments", and the offset.

#define IPV6_LENGTH 40
#define IPV6_PAYLOAD_LENGTH_AT 4
#define IPV6_NEXT_HEADER_AT 6
#define IPV6_HOP_LIMIT_AT 7
#define IPV6_ADDRESSES_AT 8

#define TCP 6
#define TCP_LENGTH 20
#define TCP_DATA_OFFSET_AT 12
#define TCP_FLAGS_AT 13
#define TCP_CHECKSUM_AT 16
#define FIN_SYN_RST 0x07

#define UDP 17
#define UDP_LENGTH 8
#define UDP_CHECKSUM_AT 6

struct tuple {
    u32 addresses[8];  // Source, then destination. IPv4 uses the first two.
    u32 ports;         // Both, as they lie in the packet.
};

// One direction of a flow, as its packets arrive on one interface.
struct key {
    struct tuple tuple;
    u32 ifindex;
    u16 protocol;
    u16 is_ipv6;
};

struct packet {
    struct key key;
    u32 length;          // From the IP header.
    u32 segment_length;  // The longest IP packet that it becomes on the wire.
    u8 hops_left;
    u8 tcp_flags;
};

// What the normal path did to a packet of this flow, and where it sent it.
struct flow {
    struct tuple rewritten;
    u32 ifindex;
    u64 expires;
    u32 generation;       // The agent ends every entry at once by raising the shared generation.
    u32 longest_segment;  // The normal path has passed a packet of this size, so the MTU allows it.
    u32 address_checksum_diff;
    u8 macs[12];          // Destination, then source.
    u8 is_routed, is_translated, to_pod;
};

// A packet as it arrived. It carries the note's cookie in tc_index, by which `egress` finds the note.
struct note {
    struct packet packet;
    u64 time;
    u32 generation;
    u32 cookie;
};

struct notes {
    u32 next;
    struct note ring[NOTES_PER_CPU];
};

// The agent maps this into its memory; loader.py has the same layout.
struct shared {
    struct { u32 generation, unused[15]; } head;
    struct { u64 packets, flows, unused[6]; } cpus[CPU_SLOTS];
    struct { u32 ifindex; u8 mac[6]; u16 is_pod; } interfaces[INTERFACE_SLOTS];
};

BPF_TABLE("lru_hash", struct key, struct flow, flows, 131072);
BPF_PERCPU_ARRAY(notes, struct notes, 1);
BPF_F_TABLE("array", int, struct shared, shared, 1, BPF_F_MMAPABLE);

// Accepts whole TCP and UDP packets with no IP option and no extension header.
static __always_inline int parse(struct __sk_buff *skb, struct packet *out) {
    u8 *ip = (u8 *)(long)skb->data + ETHERNET_LENGTH, *end = (u8 *)(long)skb->data_end, *transport;
    u32 headers_length;
    if (skb->vlan_present)
        return 0;
    if (skb->protocol == htons(ETHERTYPE_IPV4)) {
        if (ip + (IPV4_LENGTH + UDP_LENGTH) > end || ip[0] != IPV4_WITHOUT_OPTIONS ||
            *(u16 *)(ip + IPV4_FRAGMENT_AT) & htons(IPV4_IS_FRAGMENT))
            return 0;
        out->length = ntohs(*(u16 *)(ip + IPV4_TOTAL_LENGTH_AT));
        out->hops_left = ip[IPV4_TTL_AT];
        out->key.protocol = ip[IPV4_PROTOCOL_AT];
        __builtin_memcpy(out->key.tuple.addresses, (u32 *)(ip + IPV4_ADDRESSES_AT), 8);
        headers_length = IPV4_LENGTH;
        transport = ip + IPV4_LENGTH;
    } else if (skb->protocol == htons(ETHERTYPE_IPV6)) {
        if (ip + (IPV6_LENGTH + UDP_LENGTH) > end)
            return 0;
        out->length = IPV6_LENGTH + ntohs(*(u16 *)(ip + IPV6_PAYLOAD_LENGTH_AT));
        out->key.protocol = ip[IPV6_NEXT_HEADER_AT];
        out->hops_left = ip[IPV6_HOP_LIMIT_AT];
        out->key.is_ipv6 = 1;
        __builtin_memcpy(out->key.tuple.addresses, (u32 *)(ip + IPV6_ADDRESSES_AT), 32);
        headers_length = IPV6_LENGTH;
        transport = ip + IPV6_LENGTH;
    } else {
        return 0;
    }
    if (transport + UDP_LENGTH > end)
        return 0;
    out->key.tuple.ports = *(u32 *)transport;
    if (out->key.protocol == TCP) {
        if (transport + TCP_LENGTH > end)
            return 0;
        out->tcp_flags = transport[TCP_FLAGS_AT];
        headers_length += (transport[TCP_DATA_OFFSET_AT] >> 4) * 4;
    } else if (out->key.protocol == UDP) {
        headers_length += UDP_LENGTH;
    } else {
        return 0;
    }
    out->segment_length = skb->gso_size ? headers_length + skb->gso_size : out->length;
    return out->hops_left > 0;
}

// Conntrack must see how a connection opens and closes, and the answers to that.
static __always_inline void forget_both_ways(struct key *key, struct flow *flow) {
    struct key reverse = {.ifindex = flow->ifindex, .protocol = key->protocol, .is_ipv6 = key->is_ipv6};
    u32 *rewritten = flow->rewritten.addresses;
    if (key->is_ipv6) {
        __builtin_memcpy(reverse.tuple.addresses, rewritten + 4, 16);
        __builtin_memcpy(reverse.tuple.addresses + 4, rewritten, 16);
    } else {
        reverse.tuple.addresses[0] = rewritten[1];
        reverse.tuple.addresses[1] = rewritten[0];
    }
    reverse.tuple.ports = flow->rewritten.ports << 16 | flow->rewritten.ports >> 16;
    flows.delete(&reverse);
    flows.delete(key);
}

static __always_inline int rewrite(struct __sk_buff *skb, struct packet *packet, struct flow *flow) {
    u8 hops = packet->hops_left - flow->is_routed;
    u32 transport = ETHERNET_LENGTH + (packet->key.is_ipv6 ? IPV6_LENGTH : IPV4_LENGTH);
    long failed = bpf_skb_store_bytes(skb, 0, flow->macs, 12, 0);
    if (packet->key.is_ipv6) {
        // With no header checksum to cancel these changes, a checksum from the card has to follow them.
        failed |= bpf_skb_store_bytes(skb, ETHERNET_LENGTH + IPV6_HOP_LIMIT_AT, &hops, 1, BPF_F_RECOMPUTE_CSUM);
        if (flow->is_translated)
            failed |= bpf_skb_store_bytes(skb, ETHERNET_LENGTH + IPV6_ADDRESSES_AT, flow->rewritten.addresses, 32,
                                          BPF_F_RECOMPUTE_CSUM);
    } else {
        if (flow->is_routed) {
            failed |= bpf_skb_store_bytes(skb, ETHERNET_LENGTH + IPV4_TTL_AT, &hops, 1, 0);
            failed |= bpf_l3_csum_replace(skb, ETHERNET_LENGTH + IPV4_CHECKSUM_AT, htons(packet->hops_left << 8),
                                          htons(hops << 8), 2);
        }
        if (flow->is_translated) {
            failed |= bpf_skb_store_bytes(skb, ETHERNET_LENGTH + IPV4_ADDRESSES_AT, flow->rewritten.addresses, 8, 0);
            failed |= bpf_l3_csum_replace(skb, ETHERNET_LENGTH + IPV4_CHECKSUM_AT, 0, flow->address_checksum_diff, 0);
        }
    }
    if (flow->is_translated) {
        int is_udp = packet->key.protocol == UDP;
        u32 checksum = transport + (is_udp ? UDP_CHECKSUM_AT : TCP_CHECKSUM_AT);
        u32 udp_flag = is_udp ? BPF_F_MARK_MANGLED_0 : 0;  // In UDP, a checksum of 0 means none.
        failed |= bpf_l4_csum_replace(skb, checksum, 0, flow->address_checksum_diff, udp_flag | BPF_F_PSEUDO_HDR);
        if (packet->key.tuple.ports != flow->rewritten.ports) {
            failed |= bpf_l4_csum_replace(skb, checksum, packet->key.tuple.ports, flow->rewritten.ports, udp_flag | 4);
            failed |= bpf_skb_store_bytes(skb, transport, &flow->rewritten.ports, 4, 0);
        }
    }
    if (failed)
        return TC_ACT_SHOT;
    if (!flow->to_pod)
        return bpf_redirect(flow->ifindex, 0);
    bpf_skb_change_type(skb, FOR_THIS_HOST);
    return bpf_redirect_peer(flow->ifindex, 0);
}

int ingress(struct __sk_buff *skb) {
    struct packet packet = {};
    int zero = 0;
    skb->tc_index = 0;
    struct shared *state = shared.lookup(&zero);
    if (!state || !parse(skb, &packet))
        return NORMAL_PATH;
    // The key holds the interface, so a packet with a forged source finds no other pod's entry.
    packet.key.ifindex = skb->ifindex;
    u32 generation = state->head.generation, cpu = bpf_get_smp_processor_id();
    struct flow *flow = flows.lookup(&packet.key);
    if (packet.tcp_flags & FIN_SYN_RST) {
        if (flow)
            forget_both_ways(&packet.key, flow);
        return NORMAL_PATH;
    }
    // Learning from one packet in four spares most short connections the cost.
    if (!flow && bpf_get_prandom_u32() & 3)
        return NORMAL_PATH;
    u64 now = bpf_ktime_get_ns();
    if (flow && flow->generation == generation && now < flow->expires &&
        packet.segment_length <= flow->longest_segment && packet.hops_left > 1) {
        state->cpus[cpu % CPU_SLOTS].packets++;
        return rewrite(skb, &packet, flow);
    }
    struct notes *cpu_notes = notes.lookup(&zero);
    if (cpu_notes) {
        // 16 bits, and never 0. The CPU is in it, so a packet that changes CPU matches no other packet's note.
        u32 cookie = 0x8000 | (cpu & 0x7f) << 8 | (++cpu_notes->next & 0xff);
        struct note *note = &cpu_notes->ring[cookie % NOTES_PER_CPU];
        __builtin_memcpy(&note->packet, &packet, sizeof packet);
        note->time = now;
        note->generation = generation;
        note->cookie = cookie;
        skb->tc_index = cookie;
    }
    return NORMAL_PATH;
}

int egress(struct __sk_buff *skb) {
    if (skb->priority != FAST_PRIORITY)
        return NORMAL_PATH;
    skb->priority = 0;
    u32 cookie = skb->tc_index, ifindex = skb->ifindex;
    if (!cookie || skb->mark)
        return NORMAL_PATH;
    skb->tc_index = 0;
    struct packet packet = {};
    struct flow flow = {};
    int zero = 0;
    struct shared *state = shared.lookup(&zero);
    struct notes *cpu_notes = notes.lookup(&zero);
    if (!state || !cpu_notes || !parse(skb, &packet) || bpf_skb_load_bytes(skb, 0, flow.macs, 12))
        return NORMAL_PATH;
    struct note *note = &cpu_notes->ring[cookie % NOTES_PER_CPU];
    struct key key = {};
    __builtin_memcpy(&key, &note->packet.key, sizeof key);
    u8 hops_used = note->packet.hops_left - packet.hops_left;
    // A tunnel's outer packet, a fragment and a reassembled datagram all differ in length from what was noted.
    if (note->cookie != cookie || bpf_ktime_get_ns() - note->time > NOTE_LIFETIME_NS || hops_used > 1 ||
        note->packet.length != packet.length || key.protocol != packet.key.protocol ||
        key.is_ipv6 != packet.key.is_ipv6)
        return NORMAL_PATH;
    // A bridge floods a frame for an unknown MAC to every interface, so one that reaches a pod may not be the pod's.
    typeof(&state->interfaces[0]) interface = &state->interfaces[ifindex % INTERFACE_SLOTS];
    u8 mac_differs = 0;
    for (int i = 0; i < 6; i++)
        mac_differs |= interface->mac[i] ^ flow.macs[i];
    if (interface->ifindex != ifindex || (interface->is_pod && mac_differs))
        return NORMAL_PATH;

    flow.rewritten = packet.key.tuple;
    flow.ifindex = ifindex;
    flow.to_pod = interface->is_pod;
    flow.is_routed = hops_used;
    flow.expires = note->time + FLOW_LIFETIME_NS;
    flow.generation = note->generation;
    flow.longest_segment = packet.segment_length;
    flow.address_checksum_diff = bpf_csum_diff(key.tuple.addresses, 32, flow.rewritten.addresses, 32, 0);
    u32 changed = key.tuple.ports ^ flow.rewritten.ports;
    for (int i = 0; i < 8; i++)
        changed |= key.tuple.addresses[i] ^ flow.rewritten.addresses[i];
    flow.is_translated = changed != 0;
    if (!flows.lookup(&key))
        state->cpus[bpf_get_smp_processor_id() % CPU_SLOTS].flows++;
    flows.update(&key, &flow);
    return NORMAL_PATH;
}
