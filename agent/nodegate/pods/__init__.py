"""A local pod's life, from CNI ADD to DEL. This is where its first packet is made right.

To follow one ADD, read `cni_server`, then `lifecycle`, then `quarantine`.
"""
