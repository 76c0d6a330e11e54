// nftables decides, these programs carry.
//
// `ingress` rewrites and redirects a packet of a known flow. For any other it keeps a note, and lets the packet take
// the normal path. If that packet reaches `egress` with the priority by which nftables offers it, the difference
// between the note and the packet becomes the flow's entry.
// An entry lasts a second, so conntrack keeps seeing the flow.

#include <uapi/linux/bpf.h>
#include <uapi/linux/pkt_cls.h>

#define NORMAL_PATH TC_ACT_UNSPEC
#define ETHERNET 14
#define TCP 6
#define UDP 17
#define FIN_SYN_RST 0x07
#define FOR_THIS_HOST 0
#define LIFETIME_NS 1000000000ULL
#define NOTE_LASTS_NS 2000000ULL
#define NOTES 64

struct tuple {
    u32 addresses[8];  // Source, then destination. IPv4 uses the first two.
    u32 ports;
};

struct key {
    struct tuple tuple;
    u32 link;
    u16 protocol;
    u16 is_ipv6;
};

struct packet {
    struct key key;
    u32 length;   // From the IP header.
    u32 segment;  // The longest IP packet that it becomes on the wire.
    u8 hops_left;
    u8 tcp_flags;
};

struct flow {
    struct tuple after;
    u32 link;
    u64 expires;
    u32 generation;
    u32 longest;  // The normal path has passed a packet of this size, so the MTU allows it.
    u32 address_change;
    u8 macs[12];
    u8 is_routed, is_translated, to_pod;
};

struct note {
    struct packet packet;
    u64 time;
    u32 generation;
    u32 cookie;
};

struct notes {
    u32 next;
    struct note ring[NOTES];
};

// The agent maps this into its memory; loader.py has the same layout.
struct shared {
    struct { u32 generation, unused[15]; } head;
    struct { u64 packets, flows, unused[6]; } cpus[CPUS];
    struct { u32 link; u8 mac[6]; u16 is_pod; } links[LINKS];
};

BPF_TABLE("lru_hash", struct key, struct flow, flows, 131072);
BPF_PERCPU_ARRAY(notes, struct notes, 1);
BPF_F_TABLE("array", int, struct shared, shared, 1, BPF_F_MMAPABLE);

// Accepts whole TCP and UDP packets with no IP option and no extension header.
static __always_inline int parse(struct __sk_buff *skb, struct packet *out) {
    u8 *ip = (u8 *)(long)skb->data + ETHERNET, *end = (u8 *)(long)skb->data_end, *transport;
    u32 headers;
    if (skb->vlan_present)
        return 0;
    if (skb->protocol == htons(0x0800)) {
        if (ip + 28 > end || ip[0] != 0x45 || *(u16 *)(ip + 6) & htons(0x3fff))
            return 0;
        out->length = ntohs(*(u16 *)(ip + 2));
        out->hops_left = ip[8];
        out->key.protocol = ip[9];
        __builtin_memcpy(out->key.tuple.addresses, (u32 *)(ip + 12), 8);
        headers = 20, transport = ip + 20;
    } else if (skb->protocol == htons(0x86dd)) {
        if (ip + 48 > end)
            return 0;
        out->length = 40 + ntohs(*(u16 *)(ip + 4));
        out->key.protocol = ip[6];
        out->hops_left = ip[7];
        out->key.is_ipv6 = 1;
        __builtin_memcpy(out->key.tuple.addresses, (u32 *)(ip + 8), 32);
        headers = 40, transport = ip + 40;
    } else {
        return 0;
    }
    if (transport + 8 > end)
        return 0;
    out->key.tuple.ports = *(u32 *)transport;
    if (out->key.protocol == TCP) {
        if (transport + 20 > end)
            return 0;
        out->tcp_flags = transport[13];
        headers += (transport[12] >> 4) * 4;
    } else if (out->key.protocol == UDP) {
        headers += 8;
    } else {
        return 0;
    }
    out->segment = skb->gso_size ? headers + skb->gso_size : out->length;
    return out->hops_left > 0;
}

// Conntrack must see how a connection opens and closes, and the answers to that.
static __always_inline void forget_both_ways(struct key *key, struct flow *flow) {
    struct key back = {.link = flow->link, .protocol = key->protocol, .is_ipv6 = key->is_ipv6};
    u32 *after = flow->after.addresses;
    if (key->is_ipv6) {
        __builtin_memcpy(back.tuple.addresses, after + 4, 16);
        __builtin_memcpy(back.tuple.addresses + 4, after, 16);
    } else {
        back.tuple.addresses[0] = after[1];
        back.tuple.addresses[1] = after[0];
    }
    back.tuple.ports = flow->after.ports << 16 | flow->after.ports >> 16;
    flows.delete(&back);
    flows.delete(key);
}

static __always_inline int rewrite(struct __sk_buff *skb, struct packet *packet, struct flow *flow) {
    u8 hops = packet->hops_left - flow->is_routed;
    u32 transport = ETHERNET + (packet->key.is_ipv6 ? 40 : 20);
    long failed = bpf_skb_store_bytes(skb, 0, flow->macs, 12, 0);
    if (packet->key.is_ipv6) {
        // With no header checksum to cancel these changes, a checksum from the card has to follow them.
        failed |= bpf_skb_store_bytes(skb, ETHERNET + 7, &hops, 1, BPF_F_RECOMPUTE_CSUM);
        if (flow->is_translated)
            failed |= bpf_skb_store_bytes(skb, ETHERNET + 8, flow->after.addresses, 32, BPF_F_RECOMPUTE_CSUM);
    } else {
        if (flow->is_routed) {
            failed |= bpf_skb_store_bytes(skb, ETHERNET + 8, &hops, 1, 0);
            failed |= bpf_l3_csum_replace(skb, ETHERNET + 10, htons(packet->hops_left << 8), htons(hops << 8), 2);
        }
        if (flow->is_translated) {
            failed |= bpf_skb_store_bytes(skb, ETHERNET + 12, flow->after.addresses, 8, 0);
            failed |= bpf_l3_csum_replace(skb, ETHERNET + 10, 0, flow->address_change, 0);
        }
    }
    if (flow->is_translated) {
        int is_udp = packet->key.protocol == UDP;
        u32 checksum = transport + (is_udp ? 6 : 16), optional = is_udp ? BPF_F_MARK_MANGLED_0 : 0;
        failed |= bpf_l4_csum_replace(skb, checksum, 0, flow->address_change, optional | BPF_F_PSEUDO_HDR);
        if (packet->key.tuple.ports != flow->after.ports) {
            failed |= bpf_l4_csum_replace(skb, checksum, packet->key.tuple.ports, flow->after.ports, optional | 4);
            failed |= bpf_skb_store_bytes(skb, transport, &flow->after.ports, 4, 0);
        }
    }
    if (failed)
        return TC_ACT_SHOT;
    if (!flow->to_pod)
        return bpf_redirect(flow->link, 0);
    bpf_skb_change_type(skb, FOR_THIS_HOST);
    return bpf_redirect_peer(flow->link, 0);
}

int ingress(struct __sk_buff *skb) {
    struct packet packet = {};
    int zero = 0;
    skb->tc_index = 0;
    struct shared *state = shared.lookup(&zero);
    if (!state || !parse(skb, &packet))
        return NORMAL_PATH;
    // The key holds the interface, so a packet with a forged source finds no other pod's entry.
    packet.key.link = skb->ifindex;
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
    if (flow && flow->generation == generation && now < flow->expires && packet.segment <= flow->longest &&
        packet.hops_left > 1) {
        state->cpus[cpu % CPUS].packets++;
        return rewrite(skb, &packet, flow);
    }
    struct notes *own = notes.lookup(&zero);
    if (own) {
        u32 cookie = 0x8000 | (cpu & 0x7f) << 8 | (++own->next & 0xff);
        struct note *note = &own->ring[cookie % NOTES];
        __builtin_memcpy(&note->packet, &packet, sizeof packet);
        note->time = now, note->generation = generation, note->cookie = cookie;
        skb->tc_index = cookie;
    }
    return NORMAL_PATH;
}

int egress(struct __sk_buff *skb) {
    if (skb->priority != FAST_PRIORITY)
        return NORMAL_PATH;
    skb->priority = 0;
    u32 cookie = skb->tc_index, link = skb->ifindex;
    if (!cookie || skb->mark)
        return NORMAL_PATH;
    skb->tc_index = 0;
    struct packet packet = {};
    struct flow flow = {};
    int zero = 0;
    struct shared *state = shared.lookup(&zero);
    struct notes *own = notes.lookup(&zero);
    if (!state || !own || !parse(skb, &packet) || bpf_skb_load_bytes(skb, 0, flow.macs, 12))
        return NORMAL_PATH;
    struct note *note = &own->ring[cookie % NOTES];
    struct key key = {};
    __builtin_memcpy(&key, &note->packet.key, sizeof key);
    u8 hops_used = note->packet.hops_left - packet.hops_left;
    // A tunnel's outer packet, a fragment and a reassembled datagram all differ in length from what was noted.
    if (note->cookie != cookie || bpf_ktime_get_ns() - note->time > NOTE_LASTS_NS || hops_used > 1 ||
        note->packet.length != packet.length || key.protocol != packet.key.protocol || key.is_ipv6 != packet.key.is_ipv6)
        return NORMAL_PATH;
    // A bridge floods what it has no port for, so being sent to a pod does not prove that it is the pod's.
    typeof(&state->links[0]) known = &state->links[link % LINKS];
    u8 other_mac = 0;
    for (int i = 0; i < 6; i++)
        other_mac |= known->mac[i] ^ flow.macs[i];
    if (known->link != link || (known->is_pod && other_mac))
        return NORMAL_PATH;

    flow.after = packet.key.tuple;
    flow.link = link, flow.to_pod = known->is_pod, flow.is_routed = hops_used;
    flow.expires = note->time + LIFETIME_NS, flow.generation = note->generation, flow.longest = packet.segment;
    flow.address_change = bpf_csum_diff(key.tuple.addresses, 32, flow.after.addresses, 32, 0);
    u32 changed = key.tuple.ports ^ flow.after.ports;
    for (int i = 0; i < 8; i++)
        changed |= key.tuple.addresses[i] ^ flow.after.addresses[i];
    flow.is_translated = changed != 0;
    if (!flows.lookup(&key))
        state->cpus[bpf_get_smp_processor_id() % CPUS].flows++;
    flows.update(&key, &flow);
    return NORMAL_PATH;
}
