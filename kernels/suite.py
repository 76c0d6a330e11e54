"""The rows of the table, in the order in which they run. Emulation is slow, so each has a few tests that cover much."""


def _tests(file, *names):
    return tuple(f"integration/{file}::test_{name}" for name in names)


ROWS = {
    # First, while no earlier test's namespace keeps a module in use.
    "missing-modules": ("integration/kernel/test_missing_modules.py",),
    "demo": _tests("sources/test_without_a_cluster.py", "the_demo_passes_and_says_when_it_needs_root"),
    "klipper": _tests("sources/test_without_a_cluster.py", "klipper_containers_share_a_namespace"),
    "policy": _tests(
        "policy/test_policy_traffic.py",
        "a_new_policy_cuts_the_forbidden_stream_both_ways_and_no_other[6]",
        "a_rule_that_matches_nothing_leaves_the_others_working",
        "a_forged_source_is_dropped_even_inside_an_open_flow[4]",
        "a_pods_address_is_refused_from_outside_the_node",
        "a_remembered_verdict_goes_with_the_rule_or_label_that_gave_it[ingress]",
    ),
    "services": _tests(
        "loadbalancer/test_lb_traffic.py",
        "no_endpoint_is_refused_at_once",
        "narrowing_the_ranges_cuts_only_the_excluded_stream",
        "a_udp_flow_follows_its_service_from_before_it_existed[4]",
        "affinity_lasts_until_its_own_backend_goes[6]",
    ),
    "listing": _tests(
        "dataplane/test_listing.py", "random_changes_need_no_rebuild_and_list_as_they_were_planned[1-Guard.NONE]"
    ),
    "flush-guard": _tests(
        "dataplane/test_flush.py",
        "a_flush_leaks_nothing_and_resets_nothing[50-auto]",
        "a_flush_leaks_nothing_and_resets_nothing[50-twin]",
    ),
    "after-k3s-killall": _tests(
        "k3s/test_killall.py",
        "a_new_cluster_works_under_the_old_ones_rules[()]",
        "the_ports_of_services_return_to_the_host_with_no_new_cluster",
        "nothing_lapses_while_the_pod_bridge_is_the_same",
    ),
    "virtual-ips": ("integration/dataplane/test_without_an_agent.py",),
    "vlan": ("integration/kernel/test_vlan_uplink.py",),
    "sctp": ("integration/kernel/test_sctp.py",),
    "wireguard": ("integration/kernel/test_wireguard.py",),
    "ipvs": ("integration/kernel/test_ipvs.py",),
    "fast-path": _tests(
        "dataplane/test_fast_path.py",
        "balanced_flows_are_carried_with_right_checksums[Cluster]",
        "a_new_policy_cuts_the_forbidden_stream_both_ways_and_no_other[4]",
        "a_reset_ends_a_fast_flow",
    ),
}

# By machine. Any other skip fails its cell.
EXPECTED_SKIPS = {
    "5.10": ("the kernel is older than Linux 5.13", "the kernel is older than Linux 6.9"),
    "6.1": ("the kernel is older than Linux 6.9",),
}

# By machine and row, the reason.
CANNOT_RUN = {"5.10": {"fast-path": "it needs Linux 5.14"}, "arm64": {"ipvs": "Debian has no kube-proxy"}}
